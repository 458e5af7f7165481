sdk_libtrainhost_la_SOURCES += \
	sdk/advice/modelled.c \
	sdk/advice/remedy.c \
	sdk/advice/savings.c \
	sdk/advice/savings.h
