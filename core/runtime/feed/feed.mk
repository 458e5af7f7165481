RUNTIME_SOURCES += \
	core/runtime/feed/batches.c \
	core/runtime/feed/batches.h \
	core/runtime/feed/held_out.c \
	core/runtime/feed/input.c \
	core/runtime/feed/input.h \
	core/runtime/feed/inputs.c \
	core/runtime/feed/prompts.c \
	core/runtime/feed/queue.c \
	core/runtime/feed/queue.h \
	core/runtime/feed/reference.c \
	core/runtime/feed/reference.h \
	core/runtime/feed/rollout.c \
	core/runtime/feed/step.c \
	core/runtime/feed/step.h \
	core/runtime/feed/stream.c \
	core/runtime/feed/tokenizer.c
