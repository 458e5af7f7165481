# `make check` runs the unit tests. scripts/test also runs the end-to-end tests, which need Python.
EXTRA_DIST += tests/conftest.py tests/e2e tests/gpu tests/peer tests/reference
EXTRA_DIST += tests/requirements.txt
EXTRA_DIST += tests/fixtures/descriptions tests/fixtures/linear.cpp tests/fixtures/localized.c tests/frozen
EXTRA_DIST += tests/fixtures/contrastive.c tests/fixtures/own_head.c tests/fixtures/pairs.c
EXTRA_DIST += tests/fixtures/self_taught.c tests/fixtures/sessions.c

# -rpath makes libtool build a shared object that is never installed.
FIXTURE_FLAGS = $(PLUGIN_FLAGS) -rpath /nowhere
check_LTLIBRARIES =

check_LTLIBRARIES += tests/backend-primitives.la
tests_backend_primitives_la_SOURCES = tests/fixtures/primitives.c
tests_backend_primitives_la_LIBADD = $(SDK)
tests_backend_primitives_la_LDFLAGS = $(FIXTURE_FLAGS)

check_LTLIBRARIES += tests/backend-faulty.la
tests_backend_faulty_la_SOURCES = \
	tests/fixtures/faulty.c \
	tests/fixtures/faulty.h \
	tests/fixtures/faulty_ops.c
tests_backend_faulty_la_LIBADD = $(SDK)
tests_backend_faulty_la_LDFLAGS = $(FIXTURE_FLAGS)

check_LTLIBRARIES += tests/backend-undefined.la
tests_backend_undefined_la_SOURCES = tests/fixtures/undefined.c
tests_backend_undefined_la_LIBADD = $(SDK)
tests_backend_undefined_la_LDFLAGS = $(FIXTURE_FLAGS)

check_LTLIBRARIES += tests/backend-toy.la
tests_backend_toy_la_SOURCES = tests/fixtures/toy.c
tests_backend_toy_la_LIBADD = backends/common/sim/libsim.la $(SDK)
tests_backend_toy_la_LDFLAGS = $(FIXTURE_FLAGS) $(OPENMP_CFLAGS)

check_LTLIBRARIES += tests/data-uneven.la
tests_data_uneven_la_SOURCES = tests/fixtures/uneven.c
tests_data_uneven_la_LIBADD = $(SDK)
tests_data_uneven_la_LDFLAGS = $(FIXTURE_FLAGS)

check_LTLIBRARIES += tests/model-stored.la
tests_model_stored_la_SOURCES = tests/fixtures/stored.c
tests_model_stored_la_LIBADD = $(SDK)
tests_model_stored_la_LDFLAGS = $(FIXTURE_FLAGS)

check_LTLIBRARIES += tests/reporter-listener.la
tests_reporter_listener_la_SOURCES = tests/fixtures/listener.c
tests_reporter_listener_la_LIBADD = $(SDK)
tests_reporter_listener_la_LDFLAGS = $(FIXTURE_FLAGS)

check_LTLIBRARIES += tests/command-subgroups.la
tests_command_subgroups_la_SOURCES = tests/fixtures/subgroups.c
tests_command_subgroups_la_LIBADD = $(SDK)
tests_command_subgroups_la_LDFLAGS = $(FIXTURE_FLAGS)

check_LTLIBRARIES += tests/starve.la
tests_starve_la_SOURCES = tests/fixtures/starve.c
tests_starve_la_LDFLAGS = $(FIXTURE_FLAGS)

EMULATED_BF16 =
if X86_BF16
EMULATED_BF16 += tests/libdot.la tests/libamx.la
EMULATED_FLAGS = $(VECTOR_FLAGS) -DLANES=16 -include $(srcdir)/tests/fixtures/bf16_instructions.h
tests_libdot_la_SOURCES = $(DOT_SOURCES)
tests_libdot_la_CFLAGS = $(EMULATED_FLAGS) -DISA=emulated_dot -DBF16_DOT
tests_libamx_la_SOURCES = $(GEMM_SOURCES) backends/common/kernels/gemm/tiles.c
tests_libamx_la_CFLAGS = $(EMULATED_FLAGS) -DISA=emulated_amx -DDOT_ISA=emulated_dot -DBF16_TILES
endif
check_LTLIBRARIES += $(EMULATED_BF16)
EXTRA_DIST += tests/fixtures/bf16_instructions.h

check_LTLIBRARIES += tests/backend-wide.la
tests_backend_wide_la_SOURCES = tests/fixtures/wide.c $(VECTOR_SOURCES)
tests_backend_wide_la_CFLAGS = $(VECTOR_FLAGS) -DISA=wide -DLANES=16
tests_backend_wide_la_LIBADD = backends/cpu/libcpu.la $(EMULATED_BF16) $(SDK)
tests_backend_wide_la_LDFLAGS = $(FIXTURE_FLAGS) $(OPENMP_CFLAGS)

check_LTLIBRARIES += tests/librig.la
tests_librig_la_SOURCES = \
	tests/unit/cases.c \
	tests/unit/cases.h \
	tests/unit/graphs.c \
	tests/unit/graphs.h \
	tests/unit/rig.c \
	tests/unit/rig.h \
	tests/unit/unit.h
tests_librig_la_CPPFLAGS = $(AM_CPPFLAGS) -DBUILD_FOLDER='"$(abs_builddir)"'

LDADD = tests/librig.la core/libloader.la $(SDK) $(CMOCKA_LIBS)
UNIT_TESTS = \
	tests/unit/test_adapters \
	tests/unit/test_answers \
	tests/unit/test_attention \
	tests/unit/test_delta_rule \
	tests/unit/test_collectives \
	tests/unit/test_config \
	tests/unit/test_device \
	tests/unit/test_files \
	tests/unit/test_fuse \
	tests/unit/test_gaps \
	tests/unit/test_gemm \
	tests/unit/test_gradients \
	tests/unit/test_graph \
	tests/unit/test_kernels \
	tests/unit/test_logits \
	tests/unit/test_precision \
	tests/unit/test_random \
	tests/unit/test_recipes \
	tests/unit/test_recompute \
	tests/unit/test_rewriter \
	tests/unit/test_rollouts \
	tests/unit/test_sampling \
	tests/unit/test_slices \
	tests/unit/test_tokenizer \
	tests/unit/test_wafer
TESTS = $(UNIT_TESTS)
AM_TESTS_ENVIRONMENT = export XDG_CACHE_HOME='$(abs_builddir)/tests/cache';
tests_unit_test_answers_SOURCES = tests/unit/test_answers.c plugins/answers/answers.c
tests_unit_test_answers_CPPFLAGS = $(AM_CPPFLAGS)
tests_unit_test_answers_LDADD = $(SDK) $(JANSSON_LIBS) $(CMOCKA_LIBS) -lm
tests_unit_test_files_LDADD = $(SDK) $(JANSSON_LIBS) $(CMOCKA_LIBS) -lm
tests_unit_test_precision_LDADD = backends/common/nodes/libnodes.la backends/common/kernels/libdispatch.la $(LDADD)
tests_unit_test_precision_LDFLAGS = $(OPENMP_CFLAGS)
tests_unit_test_gemm_LDADD = backends/common/kernels/libthreaded.la backends/common/kernels/libdispatch.la \
	$(EMULATED_BF16) $(SDK) $(CMOCKA_LIBS)
tests_unit_test_gemm_LDFLAGS = $(OPENMP_CFLAGS)
tests_unit_test_slices_CPPFLAGS = $(AM_CPPFLAGS) -DSOURCE_FOLDER='"$(abs_srcdir)"'
tests_unit_test_recipes_CPPFLAGS = $(AM_CPPFLAGS) -DSOURCE_FOLDER='"$(abs_srcdir)"'
tests_unit_test_recipes_LDADD = backends/hpu/libhpu.la $(LDADD)
tests_unit_test_recipes_LDFLAGS = $(OPENMP_CFLAGS)
tests_unit_test_wafer_CPPFLAGS = $(tests_librig_la_CPPFLAGS)
tests_unit_test_wafer_LDADD = backends/wse/libwse.la $(LDADD)
tests_unit_test_wafer_LDFLAGS = $(OPENMP_CFLAGS)

check_PROGRAMS = $(UNIT_TESTS) tests/fetch
tests_fetch_SOURCES = tests/fixtures/fetch.c
tests_fetch_LDADD = $(SDK)
tests_fetch_LDFLAGS = -no-install

check_PROGRAMS += tests/render
tests_render_SOURCES = tests/fixtures/render.c tests/fixtures/template_host.h
tests_render_LDADD = $(SDK) $(JANSSON_LIBS)

check_PROGRAMS += tests/unpack
tests_unpack_SOURCES = tests/fixtures/unpack.c
tests_unpack_LDADD = $(SDK)
tests_unpack_LDFLAGS = -no-install

if CUDA
check_PROGRAMS += tests/cudnn_plans
tests_cudnn_plans_SOURCES = \
	backends/cuda/attention.c \
	backends/cuda/attention_graphs.c \
	backends/cuda/cudnn_graph.c \
	backends/cuda/libraries.c \
	tests/fixtures/cudnn_plans.c
tests_cudnn_plans_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CPPFLAGS)
tests_cudnn_plans_LDADD = $(SDK) $(CUDA_LIBS)
tests_cudnn_plans_LDFLAGS = -Wl,--wrap=open_cudnn
endif
EXTRA_DIST += tests/fixtures/mock_driver.c

# Only scripts/fuzz builds it, with clang.
EXTRA_PROGRAMS = tests/fuzzer
EXTRA_DIST += tests/fuzz
tests_fuzzer_SOURCES = tests/fuzz/fuzz.c $(trainhost_SOURCES)
tests_fuzzer_CPPFLAGS = $(AM_CPPFLAGS) -Dmain=trainhost_main
tests_fuzzer_LDFLAGS = $(PROGRAM_FLAGS) -export-dynamic -Wc,-fsanitize=fuzzer
tests_fuzzer_LDADD = $(trainhost_LDADD)
