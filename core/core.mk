# What the conformance kit shares with the program, so that both reach a backend in one way.
noinst_LTLIBRARIES += core/libloader.la
core_libloader_la_SOURCES = \
	core/layers/check.c \
	core/layers/compare.c \
	core/layers/compare.h \
	core/layers/layers.h \
	core/layers/parts.c \
	core/layers/whole.c \
	core/layers/whole.h \
	core/layers/widening.c \
	core/loader/causes.c \
	core/loader/causes.h \
	core/loader/device.c \
	core/loader/device.h \
	core/loader/host.c \
	core/loader/host.h \
	core/loader/isolate.c \
	core/loader/isolate.h \
	core/loader/loader.c \
	core/loader/loader.h \
	core/loader/tables.c \
	core/loader/tables.h \
	core/log.c \
	core/log.h
core_libloader_la_LIBADD = $(LTDL_LIBS)

bin_PROGRAMS += trainhost
trainhost_SOURCES = \
	core/checkpoints/checkpoint.h \
	core/checkpoints/draw.c \
	core/checkpoints/draw.h \
	core/checkpoints/find.c \
	core/checkpoints/format.c \
	core/checkpoints/format.h \
	core/checkpoints/model_dir.c \
	core/checkpoints/model_dir.h \
	core/checkpoints/read.c \
	core/checkpoints/restore.c \
	core/checkpoints/write.c \
	core/commands/backends.c \
	core/commands/commands.h \
	core/commands/decoder.c \
	core/commands/decoder.h \
	core/commands/export.c \
	core/commands/generate.c \
	core/commands/help.c \
	core/commands/inspect.c \
	core/commands/ops.c \
	core/commands/predict.c \
	core/commands/run.c \
	core/commands/sample.c \
	core/commands/sample.h \
	core/commands/saved.c \
	core/commands/saved.h \
	core/commands/schema.c \
	core/commands/tokenize.c \
	core/loader/tokenizers.c \
	core/loader/tokenizers.h \
	core/main.c \
	core/params/catalog.c \
	core/params/catalog.h \
	core/params/flags.c \
	core/params/flags.h \
	core/params/input.c \
	core/params/keys.c \
	core/params/keys.h \
	core/params/model.c \
	core/params/origin.c \
	core/params/setup.c \
	core/params/setup.h \
	core/run/batches.c \
	core/run/batches.h \
	core/run/best.c \
	core/run/compile.c \
	core/run/dump.c \
	core/run/evaluate.c \
	core/run/fit.c \
	core/run/lengths.c \
	core/run/performance.c \
	core/run/performance.h \
	core/run/profile.c \
	core/run/profile.h \
	core/run/queue.c \
	core/run/queue.h \
	core/run/reporters.c \
	core/run/reporters.h \
	core/run/resume.c \
	core/run/run.c \
	core/run/run.h \
	core/run/stream.c \
	core/run/train.c \
	core/stop.c \
	core/stop.h
trainhost_LDFLAGS = $(PROGRAM_FLAGS)
trainhost_LDADD = core/libloader.la $(SDK) $(JANSSON_LIBS) $(XXHASH_LIBS)
