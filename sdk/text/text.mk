sdk_libtrainhost_la_SOURCES += \
	sdk/text/chat.c \
	sdk/text/chat_format.c \
	sdk/text/completion.c \
	sdk/text/completion.h \
	sdk/text/decoder.c \
	sdk/text/decoding_programs.c \
	sdk/text/generation_keys.c \
	sdk/text/keep.c \
	sdk/text/new_tokens.c \
	sdk/text/open.c \
	sdk/text/prompts.c \
	sdk/text/sampling.c \
	sdk/text/scheduler.c \
	sdk/text/slots.c \
	sdk/text/slots.h \
	sdk/text/tokens.c
