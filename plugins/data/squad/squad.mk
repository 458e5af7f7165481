# SquadDataProcessor.

plugin_LTLIBRARIES += plugins/data-squad.la
plugins_data_squad_la_SOURCES = \
	plugins/data/squad/answers.c \
	plugins/data/squad/corpus.c \
	plugins/data/squad/corpus.h \
	plugins/data/squad/scorer.c \
	plugins/data/squad/scorer.h \
	plugins/data/squad/squad.c \
	plugins/data/squad/squad.h
plugins_data_squad_la_LIBADD = \
	plugins/libtext.la $(SDK) $(JANSSON_LIBS) $(UTF8PROC_LIBS) $(XXHASH_LIBS)
plugins_data_squad_la_LDFLAGS = $(PLUGIN_FLAGS)
