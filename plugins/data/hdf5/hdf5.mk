if HAVE_HDF5
plugin_LTLIBRARIES += plugins/data-hdf5.la
plugins_data_hdf5_la_SOURCES = \
	plugins/data/hdf5/processor.c \
	plugins/data/hdf5/shard.c \
	plugins/data/hdf5/shard.h \
	plugins/data/hdf5/sinks.c \
	plugins/data/hdf5/sinks.h \
	plugins/data/hdf5/source.c \
	plugins/data/hdf5/source.h
plugins_data_hdf5_la_CPPFLAGS = $(AM_CPPFLAGS) $(HDF5_CFLAGS)
plugins_data_hdf5_la_LIBADD = $(SDK) $(HDF5_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS)
plugins_data_hdf5_la_LDFLAGS = $(PLUGIN_FLAGS)
endif
