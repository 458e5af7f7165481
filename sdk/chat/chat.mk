# Chat templates, as part of libtrainhost.
sdk_libtrainhost_la_SOURCES += \
	sdk/chat/answers.c \
	sdk/chat/chat.c \
	sdk/chat/choose.c \
	sdk/chat/conversation.h \
	sdk/chat/evaluate.c \
	sdk/chat/jinja.h \
	sdk/chat/lexer.c \
	sdk/chat/library.c \
	sdk/chat/operators.c \
	sdk/chat/parser.c \
	sdk/chat/print.c \
	sdk/chat/strings.c \
	sdk/chat/values.c
