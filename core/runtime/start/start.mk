RUNTIME_SOURCES += \
	core/runtime/start/best.c \
	core/runtime/start/position.c \
	core/runtime/start/source.c \
	core/runtime/start/start.h \
	core/runtime/start/starting_weights.c
