sdk_libtrainhost_la_SOURCES += \
	sdk/optimizer/groups.c \
	sdk/optimizer/internal.h \
	sdk/optimizer/optimizer.c \
	sdk/optimizer/optimizer_keys.c \
	sdk/optimizer/rules.c \
	sdk/optimizer/schedule.c \
	sdk/optimizer/schedule_keys.c \
	sdk/optimizer/schedule_read.c \
	sdk/optimizer/spent.c
