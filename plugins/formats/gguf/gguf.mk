plugin_LTLIBRARIES += plugins/format-gguf.la
plugins_format_gguf_la_SOURCES = \
	plugins/formats/gguf/adapter.c \
	plugins/formats/gguf/algorithms.c \
	plugins/formats/gguf/architectures.c \
	plugins/formats/gguf/architectures.h \
	plugins/formats/gguf/encode.c \
	plugins/formats/gguf/encode.h \
	plugins/formats/gguf/factors.c \
	plugins/formats/gguf/file.c \
	plugins/formats/gguf/go_template.c \
	plugins/formats/gguf/layers.c \
	plugins/formats/gguf/metadata.c \
	plugins/formats/gguf/metadata.h \
	plugins/formats/gguf/modelfile.c \
	plugins/formats/gguf/network.c \
	plugins/formats/gguf/network.h \
	plugins/formats/gguf/plugin.c \
	plugins/formats/gguf/rotary.c \
	plugins/formats/gguf/runner.h \
	plugins/formats/gguf/tensors.c \
	plugins/formats/gguf/tokenizer.c \
	plugins/formats/gguf/turns.c \
	plugins/formats/gguf/turns.h \
	plugins/formats/gguf/values.c \
	plugins/formats/gguf/vocabulary.c \
	plugins/formats/gguf/vocabulary.h
# Without contraction, the quantisers round as ggml's reference does on any processor.
plugins_format_gguf_la_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS) -ffp-contract=off
plugins_format_gguf_la_LIBADD = $(SDK) $(JANSSON_LIBS) $(UTF8PROC_LIBS) $(XXHASH_LIBS)
plugins_format_gguf_la_LDFLAGS = $(PLUGIN_FLAGS) $(OPENMP_CFLAGS)
