sdk_libtrainhost_la_SOURCES += \
	sdk/ops/activation.c \
	sdk/ops/adam.c \
	sdk/ops/attention.c \
	sdk/ops/causal_conv.c \
	sdk/ops/collectives.c \
	sdk/ops/delta_rule.c \
	sdk/ops/dropout.c \
	sdk/ops/elementwise.c \
	sdk/ops/gather.c \
	sdk/ops/gather_sum.c \
	sdk/ops/grouped_linear.c \
	sdk/ops/linear.c \
	sdk/ops/matmul.c \
	sdk/ops/norm.c \
	sdk/ops/op.h \
	sdk/ops/output_loss.c \
	sdk/ops/random.c \
	sdk/ops/reduce.c \
	sdk/ops/rope.c \
	sdk/ops/route.c \
	sdk/ops/scatter.c \
	sdk/ops/shared.c \
	sdk/ops/slice.c \
	sdk/ops/sum_squares.c \
	sdk/ops/table.c
