noinst_LTLIBRARIES += plugins/libdelimited.la
plugins_libdelimited_la_SOURCES = \
	plugins/data/table/content.c \
	plugins/data/table/content.h \
	plugins/data/table/delimited.c \
	plugins/data/table/delimited.h
plugins_libdelimited_la_LIBADD = plugins/libtext.la $(UTF8PROC_LIBS)

plugin_LTLIBRARIES += plugins/data-table.la
plugins_data_table_la_SOURCES = \
	plugins/data/table/columns.c \
	plugins/data/table/columns.h \
	plugins/data/table/figure.c \
	plugins/data/table/glue.c \
	plugins/data/table/glue.h \
	plugins/data/table/processor.c \
	plugins/data/table/results.c \
	plugins/data/table/results.h \
	plugins/data/table/table.c \
	plugins/data/table/table.h \
	plugins/data/table/targets.c \
	plugins/data/table/targets.h
plugins_data_table_la_LIBADD = plugins/libdelimited.la $(SDK)
plugins_data_table_la_LDFLAGS = $(PLUGIN_FLAGS)
