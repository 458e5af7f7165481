# What the simulated devices share.
noinst_LTLIBRARIES += backends/common/sim/libsim.la
backends_common_sim_libsim_la_SOURCES = \
	backends/common/sim/cache.c \
	backends/common/sim/cache.h \
	backends/common/sim/clock.h \
	backends/common/sim/computer.c \
	backends/common/sim/computer.h \
	backends/common/sim/description.c \
	backends/common/sim/description.h \
	backends/common/sim/division.c \
	backends/common/sim/division.h \
	backends/common/sim/extents.c \
	backends/common/sim/extents.h \
	backends/common/sim/kinds.h \
	backends/common/sim/pictures.c \
	backends/common/sim/pictures.h
backends_common_sim_libsim_la_LIBADD = backends/common/libdrawing.la \
	backends/common/kernels/libdispatch.la backends/common/nodes/libnodes.la \
	$(JANSSON_LIBS) $(XXHASH_LIBS)

# Descriptions lie beside the plugins, which find them there wherever the install has moved.
devicesdir = $(plugindir)/devices
dist_devices_DATA =
