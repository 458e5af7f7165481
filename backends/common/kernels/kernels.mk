GEMM_SOURCES = \
	backends/common/kernels/gemm/blocks.h \
	backends/common/kernels/gemm/driver.c \
	backends/common/kernels/gemm/pack.c \
	backends/common/kernels/vector/quantized.h
ATTENTION_SOURCES = \
	backends/common/kernels/vector/attention.c \
	backends/common/kernels/vector/small_gemm.c
DOT_SOURCES = $(GEMM_SOURCES) $(ATTENTION_SOURCES) \
	backends/common/kernels/gemm/registers.c \
	backends/common/kernels/gemm/thin.c
VECTOR_SOURCES = $(DOT_SOURCES) \
	backends/common/kernels/vector/activation.c \
	backends/common/kernels/vector/adam.c \
	backends/common/kernels/vector/cached_attention.c \
	backends/common/kernels/vector/causal_conv.c \
	backends/common/kernels/vector/delta_rule.c \
	backends/common/kernels/vector/dot.c \
	backends/common/kernels/vector/dropout.c \
	backends/common/kernels/vector/map.c \
	backends/common/kernels/vector/norm.c \
	backends/common/kernels/vector/quantized.c \
	backends/common/kernels/vector/reduce.c \
	backends/common/kernels/vector/rope.c \
	backends/common/kernels/vector/simd.h \
	backends/common/kernels/vector/softmax.c \
	backends/common/kernels/vector/table.c \
	backends/common/kernels/vector/vector.h \
	backends/common/kernels/vector/words.h
VECTOR_FLAGS = $(AM_CFLAGS) -ffp-contract=fast -fno-math-errno -fopenmp-simd -Wno-psabi
AVX512_FLAGS = -DLANES=16 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl

noinst_LTLIBRARIES += backends/common/kernels/libportable.la
backends_common_kernels_libportable_la_SOURCES = $(VECTOR_SOURCES)
backends_common_kernels_libportable_la_CFLAGS = $(VECTOR_FLAGS) -DISA=portable -DLANES=4
INSTRUCTION_SETS = backends/common/kernels/libportable.la

if X86_64
noinst_LTLIBRARIES += backends/common/kernels/libavx2.la backends/common/kernels/libavx512.la
backends_common_kernels_libavx2_la_SOURCES = $(VECTOR_SOURCES)
backends_common_kernels_libavx2_la_CFLAGS = $(VECTOR_FLAGS) -DISA=avx2 -DLANES=8 -mavx2 -mfma
backends_common_kernels_libavx512_la_SOURCES = $(VECTOR_SOURCES)
backends_common_kernels_libavx512_la_CFLAGS = $(VECTOR_FLAGS) -DISA=avx512 $(AVX512_FLAGS)
INSTRUCTION_SETS += backends/common/kernels/libavx2.la backends/common/kernels/libavx512.la
endif

if X86_BF16
noinst_LTLIBRARIES += backends/common/kernels/libavx512bf16.la backends/common/kernels/libamx.la
backends_common_kernels_libavx512bf16_la_SOURCES = $(DOT_SOURCES)
backends_common_kernels_libavx512bf16_la_CFLAGS = $(VECTOR_FLAGS) -DISA=avx512bf16 -DBF16_DOT \
	$(AVX512_FLAGS) -mavx512bf16
backends_common_kernels_libamx_la_SOURCES = $(GEMM_SOURCES) backends/common/kernels/gemm/tiles.c
backends_common_kernels_libamx_la_CFLAGS = $(VECTOR_FLAGS) -DISA=amx -DDOT_ISA=avx512bf16 \
	-DBF16_TILES $(AVX512_FLAGS) -mavx512bf16 -mamx-tile -mamx-bf16
INSTRUCTION_SETS += backends/common/kernels/libavx512bf16.la backends/common/kernels/libamx.la
endif

noinst_LTLIBRARIES += backends/common/kernels/libdispatch.la
backends_common_kernels_libdispatch_la_SOURCES = backends/common/kernels/dispatch.c backends/common/kernels/kernels.h
backends_common_kernels_libdispatch_la_LIBADD = $(INSTRUCTION_SETS)

# OpenBLAS is opened at run time; see openblas.c.
noinst_LTLIBRARIES += backends/common/kernels/libthreaded.la
backends_common_kernels_libthreaded_la_SOURCES = \
	backends/common/kernels/gemm/gemm.c \
	backends/common/kernels/gemm/gemm.h \
	backends/common/kernels/gemm/multiplier.h \
	backends/common/kernels/gemm/openblas.c \
	backends/common/kernels/parallel.c \
	backends/common/kernels/parallel.h
backends_common_kernels_libthreaded_la_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
