sdk_libtrainhost_la_SOURCES += \
	sdk/text/chat.c \
	sdk/text/chat_format.c \
	sdk/text/decoder.c \
	sdk/text/keep.c \
	sdk/text/new_tokens.c \
	sdk/text/open.c \
	sdk/text/sampling.c \
	sdk/text/tokens.c
