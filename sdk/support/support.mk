sdk_libtrainhost_la_SOURCES += \
	sdk/support/arena.c \
	sdk/support/draft.h \
	sdk/support/drafts.c \
	sdk/support/error.c \
	sdk/support/fetch.c \
	sdk/support/files.c \
	sdk/support/hash.c \
	sdk/support/json.c \
	sdk/support/npy.c \
	sdk/support/progress.c \
	sdk/support/random.c \
	sdk/support/readers.c \
	sdk/support/safetensors.c \
	sdk/support/system.c \
	sdk/support/text.c \
	sdk/support/throughput.c \
	sdk/support/trace.c
