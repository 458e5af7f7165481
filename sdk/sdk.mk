lib_LTLIBRARIES += sdk/libtrainhost.la
sdk_libtrainhost_la_SOURCES =
include sdk/advice/advice.mk
include sdk/checkpoint/checkpoint.mk
include sdk/data/data.mk
include sdk/device/device.mk
include sdk/graph/graph.mk
include sdk/loading/loading.mk
include sdk/models/models.mk
include sdk/ops/ops.mk
include sdk/optimizer/optimizer.mk
include sdk/params/params.mk
include sdk/passes/passes.mk
include sdk/support/support.mk
include sdk/text/text.mk
sdk_libtrainhost_la_LIBADD = $(YAML_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS) $(UTF8PROC_LIBS)
sdk_libtrainhost_la_LDFLAGS = -version-info 2:0:0 -Wl,--version-script=$(srcdir)/sdk/exports.map
EXTRA_sdk_libtrainhost_la_DEPENDENCIES = sdk/exports.map
EXTRA_DIST += sdk/exports.map

pkginclude_HEADERS = \
	sdk/include/trainhost/arena.h \
	sdk/include/trainhost/backend.h \
	sdk/include/trainhost/base.h \
	sdk/include/trainhost/blocks.h \
	sdk/include/trainhost/chat.h \
	sdk/include/trainhost/checkpoint.h \
	sdk/include/trainhost/comm.h \
	sdk/include/trainhost/command.h \
	sdk/include/trainhost/config.h \
	sdk/include/trainhost/container.h \
	sdk/include/trainhost/data.h \
	sdk/include/trainhost/devices.h \
	sdk/include/trainhost/dialect.h \
	sdk/include/trainhost/drafts.h \
	sdk/include/trainhost/experts.h \
	sdk/include/trainhost/family.h \
	sdk/include/trainhost/fields.h \
	sdk/include/trainhost/files.h \
	sdk/include/trainhost/flags.h \
	sdk/include/trainhost/format.h \
	sdk/include/trainhost/fuse.h \
	sdk/include/trainhost/gaps.h \
	sdk/include/trainhost/generation.h \
	sdk/include/trainhost/graph.h \
	sdk/include/trainhost/group.h \
	sdk/include/trainhost/hub.h \
	sdk/include/trainhost/initializer.h \
	sdk/include/trainhost/json.h \
	sdk/include/trainhost/labels.h \
	sdk/include/trainhost/layers.h \
	sdk/include/trainhost/lora.h \
	sdk/include/trainhost/model.h \
	sdk/include/trainhost/npy.h \
	sdk/include/trainhost/objective.h \
	sdk/include/trainhost/ops.h \
	sdk/include/trainhost/passes.h \
	sdk/include/trainhost/plan.h \
	sdk/include/trainhost/plugin.h \
	sdk/include/trainhost/precision.h \
	sdk/include/trainhost/predictions.h \
	sdk/include/trainhost/preview.h \
	sdk/include/trainhost/print.h \
	sdk/include/trainhost/program.h \
	sdk/include/trainhost/progress.h \
	sdk/include/trainhost/prompting.h \
	sdk/include/trainhost/random.h \
	sdk/include/trainhost/reference.h \
	sdk/include/trainhost/rendezvous.h \
	sdk/include/trainhost/reporter.h \
	sdk/include/trainhost/rewrite.h \
	sdk/include/trainhost/safetensors.h \
	sdk/include/trainhost/sampling.h \
	sdk/include/trainhost/system.h \
	sdk/include/trainhost/template.h \
	sdk/include/trainhost/tensor.h \
	sdk/include/trainhost/text.h \
	sdk/include/trainhost/tokenizer.h \
	sdk/include/trainhost/trace.h

# Between the library and the programs of its own release, and so free to change.
noinst_HEADERS = \
	sdk/include/trainhost/private/advice.h \
	sdk/include/trainhost/private/checkpoint.h \
	sdk/include/trainhost/private/data_files.h \
	sdk/include/trainhost/private/decoder.h \
	sdk/include/trainhost/private/device.h \
	sdk/include/trainhost/private/feeding.h \
	sdk/include/trainhost/private/inputs.h \
	sdk/include/trainhost/private/learner.h \
	sdk/include/trainhost/private/loading.h \
	sdk/include/trainhost/private/model_dir.h \
	sdk/include/trainhost/private/optimizer.h \
	sdk/include/trainhost/private/order.h \
	sdk/include/trainhost/private/packing.h \
	sdk/include/trainhost/private/reference.h \
	sdk/include/trainhost/private/restore.h \
	sdk/include/trainhost/private/rollouts.h \
	sdk/include/trainhost/private/run_start.h \
	sdk/include/trainhost/private/save.h \
	sdk/include/trainhost/private/scheduler.h \
	sdk/include/trainhost/private/sections.h \
	sdk/include/trainhost/private/shards.h \
	sdk/include/trainhost/private/sharing.h \
	sdk/include/trainhost/private/throughput.h \
	sdk/include/trainhost/private/tokenizers.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = sdk/trainhost.pc
cmakedir = $(libdir)/cmake/trainhost
cmake_DATA = sdk/trainhost-config.cmake sdk/trainhost-config-version.cmake

# The guide and the examples, since an outsider has only the install.
guidedir = $(docdir)/sdk
guide_DATA = $(addprefix docs/sdk/,README.md abi.md backend.md debugging.md kit.md ops.md \
	modelling.md models.md plugins.md rewriting.md state.md speed.md)
nobase_doc_DATA = examples/minimal-backend/minimal.c \
	$(addprefix examples/opencl-backend/,Makefile README.md backend.c build.c devices.c kernels.cl \
		launch.c launch.h memory.c nodes.c opencl.h steps.c) \
	$(addprefix examples/plugins/,CMakeLists.txt backup.c soft_targets.c ngram.c \
		parallel_llama.c sums.c sums.yaml)
