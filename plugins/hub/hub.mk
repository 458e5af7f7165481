plugin_LTLIBRARIES += plugins/format-huggingface.la
plugins_format_huggingface_la_SOURCES = \
	plugins/hub/huggingface/adapter.c \
	plugins/hub/huggingface/bitsandbytes.c \
	plugins/hub/huggingface/checks.c \
	plugins/hub/huggingface/config.c \
	plugins/hub/huggingface/export.c \
	plugins/hub/huggingface/generation.c \
	plugins/hub/huggingface/huggingface.h \
	plugins/hub/huggingface/import.c \
	plugins/hub/huggingface/json.c \
	plugins/hub/huggingface/layout.c \
	plugins/hub/huggingface/peft_folder.c \
	plugins/hub/huggingface/peft_tensors.c \
	plugins/hub/huggingface/plugin.c \
	plugins/hub/huggingface/sentence/names.c \
	plugins/hub/huggingface/sentence/read.c \
	plugins/hub/huggingface/sentence/sentence.h \
	plugins/hub/huggingface/sentence/write.c \
	plugins/hub/huggingface/shards.c \
	plugins/hub/huggingface/weights.c
plugins_format_huggingface_la_LIBADD = $(SDK) $(JANSSON_LIBS) $(XXHASH_LIBS)
plugins_format_huggingface_la_LDFLAGS = $(PLUGIN_FLAGS)

# The hub for hf:// addresses, and for folders that hold its data sets.
plugin_LTLIBRARIES += plugins/hub-hf.la
plugins_hub_hf_la_SOURCES = \
	plugins/hub/datasets/card.c \
	plugins/hub/datasets/choose.c \
	plugins/hub/datasets/datasets.h \
	plugins/hub/datasets/folder.c \
	plugins/hub/datasets/names.c \
	plugins/hub/datasets/splits.c \
	plugins/hub/download/blob.c \
	plugins/hub/download/blob.h \
	plugins/hub/download/cache.c \
	plugins/hub/download/cache.h \
	plugins/hub/download/data.c \
	plugins/hub/download/data.h \
	plugins/hub/download/failures.c \
	plugins/hub/download/hf.c \
	plugins/hub/download/http.c \
	plugins/hub/download/http.h \
	plugins/hub/download/parts.c \
	plugins/hub/download/parts.h \
	plugins/hub/download/repo.c \
	plugins/hub/download/repo.h \
	plugins/hub/download/settings.c \
	plugins/hub/download/settings.h \
	plugins/hub/download/tree.c \
	plugins/hub/download/tree.h \
	plugins/hub/download/visit.c \
	plugins/hub/download/visit.h
plugins_hub_hf_la_LIBADD = $(SDK) $(CURL_LIBS) $(NETTLE_LIBS) $(JANSSON_LIBS)
plugins_hub_hf_la_LDFLAGS = $(PLUGIN_FLAGS)
