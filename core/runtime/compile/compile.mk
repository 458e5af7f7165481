RUNTIME_SOURCES += \
	core/runtime/compile/compile.c \
	core/runtime/compile/compile.h \
	core/runtime/compile/decoding.c \
	core/runtime/compile/fastest.c \
	core/runtime/compile/fit.c \
	core/runtime/compile/fit.h \
	core/runtime/compile/report.c \
	core/runtime/compile/target.c \
	core/runtime/compile/variant.c
