sdk_libtrainhost_la_SOURCES += \
	sdk/passes/dump.c \
	sdk/passes/finish.c \
	sdk/passes/freeze.c \
	sdk/passes/fuse.c \
	sdk/passes/fuse_streaming.c \
	sdk/passes/fuser.h \
	sdk/passes/gaps.c \
	sdk/passes/gradients.c \
	sdk/passes/lora.c \
	sdk/passes/lora_layers.c \
	sdk/passes/lora_layers.h \
	sdk/passes/lora_loss.c \
	sdk/passes/lora_names.h \
	sdk/passes/lower.c \
	sdk/passes/lower.h \
	sdk/passes/merge.c \
	sdk/passes/merge_adapters.c \
	sdk/passes/merger.h \
	sdk/passes/plan.c \
	sdk/passes/precision.c \
	sdk/passes/print.c \
	sdk/passes/recompute.c \
	sdk/passes/rewrite_graph.c \
	sdk/passes/rewriter.c \
	sdk/passes/rewriter.h \
	sdk/passes/rewritten.c \
	sdk/passes/shard.c
