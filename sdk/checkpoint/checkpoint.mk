sdk_libtrainhost_la_SOURCES += \
	sdk/checkpoint/async.c \
	sdk/checkpoint/export.c \
	sdk/checkpoint/find.c \
	sdk/checkpoint/folder.c \
	sdk/checkpoint/format.c \
	sdk/checkpoint/initialize.c \
	sdk/checkpoint/internal.h \
	sdk/checkpoint/lock.c \
	sdk/checkpoint/merged.c \
	sdk/checkpoint/narrow.c \
	sdk/checkpoint/pending.c \
	sdk/checkpoint/prune.c \
	sdk/checkpoint/read.c \
	sdk/checkpoint/reference.c \
	sdk/checkpoint/replaced.c \
	sdk/checkpoint/restore.c \
	sdk/checkpoint/same_data.c \
	sdk/checkpoint/same_model.c \
	sdk/checkpoint/same_settings.c \
	sdk/checkpoint/same_weights.c \
	sdk/checkpoint/series.c \
	sdk/checkpoint/share.c \
	sdk/checkpoint/weights.c \
	sdk/checkpoint/write.c
