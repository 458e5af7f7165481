# The hub for hf:// addresses.

plugin_LTLIBRARIES += plugins/hub-hf.la
plugins_hub_hf_la_SOURCES = \
	plugins/hub/download/blob.c \
	plugins/hub/download/blob.h \
	plugins/hub/download/cache.c \
	plugins/hub/download/cache.h \
	plugins/hub/download/failures.c \
	plugins/hub/download/hf.c \
	plugins/hub/download/http.c \
	plugins/hub/download/http.h \
	plugins/hub/download/parts.c \
	plugins/hub/download/parts.h \
	plugins/hub/download/repo.c \
	plugins/hub/download/repo.h \
	plugins/hub/download/settings.c \
	plugins/hub/download/settings.h
plugins_hub_hf_la_LIBADD = $(SDK) $(CURL_LIBS) $(NETTLE_LIBS) $(JANSSON_LIBS)
plugins_hub_hf_la_LDFLAGS = $(PLUGIN_FLAGS)
