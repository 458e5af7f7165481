# A plugin's file is named KIND-NAME.so.

# What the processors of text share.
noinst_LTLIBRARIES += plugins/libtext.la
plugins_libtext_la_SOURCES = \
	plugins/data/common/cache.c \
	plugins/data/common/cache.h \
	plugins/data/common/convert.c \
	plugins/data/common/convert.h \
	plugins/data/common/files.c \
	plugins/data/common/files.h \
	plugins/data/common/lines.c \
	plugins/data/common/lines.h \
	plugins/data/common/pairs.c \
	plugins/data/common/pairs.h \
	plugins/data/common/reader.c \
	plugins/data/common/reader.h \
	plugins/data/common/stream.c \
	plugins/data/common/stream.h \
	plugins/data/common/windows.c \
	plugins/data/common/windows.h
plugins_libtext_la_LIBADD = $(JANSSON_LIBS) $(XXHASH_LIBS) $(ZLIB_LIBS) $(ZSTD_LIBS)

plugin_LTLIBRARIES += plugins/data-text.la
plugins_data_text_la_SOURCES = \
	plugins/data/text/masked.c \
	plugins/data/text/masked.h \
	plugins/data/text/text.c
plugins_data_text_la_LIBADD = plugins/libtext.la $(SDK)
plugins_data_text_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-tokens.la
plugins_data_tokens_la_SOURCES = plugins/data/tokens.c
plugins_data_tokens_la_LIBADD = plugins/libtext.la $(SDK)
plugins_data_tokens_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-chat.la
plugins_data_chat_la_SOURCES = \
	plugins/data/chat/chat.c \
	plugins/data/chat/row.c \
	plugins/data/chat/row.h
plugins_data_chat_la_LIBADD = plugins/libtext.la $(SDK)
plugins_data_chat_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-mnist.la
plugins_data_mnist_la_SOURCES = plugins/data/mnist.c
plugins_data_mnist_la_LIBADD = $(SDK) $(XXHASH_LIBS) $(ZLIB_LIBS)
plugins_data_mnist_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-synthetic.la
plugins_data_synthetic_la_SOURCES = plugins/data/synthetic.c
plugins_data_synthetic_la_LIBADD = $(SDK)
plugins_data_synthetic_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/tokenizer-bytes.la
plugins_tokenizer_bytes_la_SOURCES = plugins/tokenizers/bytes.c
plugins_tokenizer_bytes_la_LIBADD = $(SDK) $(JANSSON_LIBS)
plugins_tokenizer_bytes_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/format-huggingface.la
plugins_format_huggingface_la_SOURCES = \
	plugins/hub/huggingface/config.c \
	plugins/hub/huggingface/export.c \
	plugins/hub/huggingface/huggingface.h \
	plugins/hub/huggingface/import.c \
	plugins/hub/huggingface/layout.c \
	plugins/hub/huggingface/plugin.c \
	plugins/hub/huggingface/shards.c \
	plugins/hub/huggingface/weights.c
plugins_format_huggingface_la_LIBADD = $(SDK) $(JANSSON_LIBS) $(XXHASH_LIBS)
plugins_format_huggingface_la_LDFLAGS = $(PLUGIN_FLAGS)
