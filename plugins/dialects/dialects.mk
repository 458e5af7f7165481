# The Cerebras Model Zoo's params and flags.

plugin_LTLIBRARIES += plugins/dialect-modelzoo.la
plugins_dialect_modelzoo_la_SOURCES = \
	plugins/dialects/modelzoo/checkpoints.c \
	plugins/dialects/modelzoo/decoders.c \
	plugins/dialects/modelzoo/describe.c \
	plugins/dialects/modelzoo/dpo.c \
	plugins/dialects/modelzoo/dpr.c \
	plugins/dialects/modelzoo/identify.c \
	plugins/dialects/modelzoo/keys.c \
	plugins/dialects/modelzoo/optimizer.c \
	plugins/dialects/modelzoo/plugin.c \
	plugins/dialects/modelzoo/releases.c \
	plugins/dialects/modelzoo/rules.c \
	plugins/dialects/modelzoo/trainer.c \
	plugins/dialects/modelzoo/values.c \
	plugins/dialects/modelzoo/zoo.h
plugins_dialect_modelzoo_la_LIBADD = $(SDK) -lm
plugins_dialect_modelzoo_la_LDFLAGS = $(PLUGIN_FLAGS)
