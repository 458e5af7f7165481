# The Model Zoo's CSV files for BERT.
noinst_LTLIBRARIES += plugins/libcsv.la
plugins_libcsv_la_SOURCES = \
	plugins/data/csv/cells.c \
	plugins/data/csv/cells.h \
	plugins/data/csv/index.c \
	plugins/data/csv/line.c \
	plugins/data/csv/line.h \
	plugins/data/csv/meta.c \
	plugins/data/csv/meta.h \
	plugins/data/csv/rows.c \
	plugins/data/csv/rows.h
plugins_libcsv_la_LIBADD = plugins/libdelimited.la

plugin_LTLIBRARIES += plugins/data-bertcsv.la
plugins_data_bertcsv_la_SOURCES = plugins/data/csv/static.c
plugins_data_bertcsv_la_LIBADD = plugins/libcsv.la $(SDK)
plugins_data_bertcsv_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-bertcsvdynamicmask.la
plugins_data_bertcsvdynamicmask_la_SOURCES = plugins/data/csv/dynamic.c
plugins_data_bertcsvdynamicmask_la_LIBADD = plugins/libcsv.la $(SDK)
plugins_data_bertcsvdynamicmask_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/data-bertqa.la
plugins_data_bertqa_la_SOURCES = plugins/data/csv/qa.c
plugins_data_bertqa_la_LIBADD = plugins/libcsv.la $(SDK)
plugins_data_bertqa_la_LDFLAGS = $(PLUGIN_FLAGS)
