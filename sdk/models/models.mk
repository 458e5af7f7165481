sdk_libtrainhost_la_SOURCES += \
	sdk/models/activations.c \
	sdk/models/agreement.c \
	sdk/models/balance.c \
	sdk/models/balance.h \
	sdk/models/blocks.c \
	sdk/models/choosing.c \
	sdk/models/decoding.c \
	sdk/models/decoding.h \
	sdk/models/evaluator.c \
	sdk/models/experts.c \
	sdk/models/family.c \
	sdk/models/initializer_keys.c \
	sdk/models/learner.c \
	sdk/models/origin.c \
	sdk/models/other_keys.c \
	sdk/models/others.c \
	sdk/models/quantize.c \
	sdk/models/rotary.c \
	sdk/models/running.c \
	sdk/models/sequences.c \
	sdk/models/shared_task.c \
	sdk/models/tasks.c \
	sdk/models/tasks.h \
	sdk/models/trainable_tokens.c
