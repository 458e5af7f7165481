sdk_libtrainhost_la_SOURCES += \
	sdk/data/completions.c \
	sdk/data/feeding.c \
	sdk/data/fields.c \
	sdk/data/identity.c \
	sdk/data/labels.c \
	sdk/data/labels.h \
	sdk/data/order.c \
	sdk/data/overlap.c \
	sdk/data/packing.c \
	sdk/data/predictions.c \
	sdk/data/preview.c \
	sdk/data/rollouts.c \
	sdk/data/sample_cache.c \
	sdk/data/sections.c \
	sdk/data/subset.c \
	sdk/data/watch.c
