RUNTIME_SOURCES += \
	core/runtime/loop/completing.c \
	core/runtime/loop/eval_all.c \
	core/runtime/loop/evaluate.c \
	core/runtime/loop/loop.h \
	core/runtime/loop/prepare_reference.c \
	core/runtime/loop/reporters.c \
	core/runtime/loop/reporters.h \
	core/runtime/loop/saving.c \
	core/runtime/loop/saving.h \
	core/runtime/loop/train.c \
	core/runtime/loop/train.h
