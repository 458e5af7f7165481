# What the simulated devices share.
noinst_LTLIBRARIES += backends/sim/libsim.la
backends_sim_libsim_la_SOURCES = \
	backends/sim/cache.c \
	backends/sim/cache.h \
	backends/sim/clock.h \
	backends/sim/computer.c \
	backends/sim/computer.h \
	backends/sim/description.c \
	backends/sim/description.h \
	backends/sim/division.c \
	backends/sim/division.h \
	backends/sim/pictures.c \
	backends/sim/pictures.h
backends_sim_libsim_la_LIBADD = backends/nodes/libnodes.la backends/kernels/libdispatch.la \
	$(JANSSON_LIBS) $(XXHASH_LIBS)

# Descriptions lie beside the plugins, which find them there wherever the install has moved.
devicesdir = $(plugindir)/devices
dist_devices_DATA =
