# What the conformance kit shares with the runtime, so that both reach a backend in one way.
noinst_LTLIBRARIES += core/libloader.la
core_libloader_la_SOURCES =
include core/runtime/base/base.mk
include core/runtime/loader/loader.mk

RUNTIME_SOURCES =
include core/runtime/replicas/replicas.mk
include core/runtime/params/params.mk
include core/runtime/checkpoints/checkpoints.mk
include core/runtime/origin/origin.mk
include core/runtime/feed/feed.mk
include core/runtime/compile/compile.mk
include core/runtime/start/start.mk
include core/runtime/loop/loop.mk
include core/runtime/session/session.mk

lib_LTLIBRARIES += core/libtrainhost-runtime.la
core_libtrainhost_runtime_la_SOURCES = $(RUNTIME_SOURCES)
core_libtrainhost_runtime_la_LIBADD = core/libloader.la $(SDK) $(XXHASH_LIBS)
core_libtrainhost_runtime_la_LDFLAGS = -version-info 1:0:0 -Wl,-rpath,'$$ORIGIN' \
	-Wl,--version-script=$(srcdir)/core/exports.map
EXTRA_core_libtrainhost_runtime_la_DEPENDENCIES = core/exports.map
EXTRA_DIST += core/exports.map
pkginclude_HEADERS += core/include/trainhost/runtime.h core/include/trainhost/session.h
pkgconfig_DATA += core/trainhost-runtime.pc
nobase_doc_DATA += examples/library/train.c

bin_PROGRAMS += trainhost
trainhost_SOURCES = \
	core/cli/cli.h \
	core/cli/console.c \
	core/cli/main.c \
	core/cli/run.c \
	core/cli/signals.c
trainhost_LDFLAGS = $(PROGRAM_FLAGS)
trainhost_LDADD = $(RUNTIME) $(SDK)
