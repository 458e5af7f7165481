PRODUCT_SOURCES = \
	backends/kernels/product/blocks.h \
	backends/kernels/product/driver.c \
	backends/kernels/product/pack.c
ATTENTION_SOURCES = \
	backends/kernels/vector/attention.c \
	backends/kernels/vector/small_product.c
DOT_SOURCES = $(PRODUCT_SOURCES) $(ATTENTION_SOURCES) backends/kernels/product/registers.c
VECTOR_SOURCES = $(DOT_SOURCES) \
	backends/kernels/vector/activation.c \
	backends/kernels/vector/adam.c \
	backends/kernels/vector/dot.c \
	backends/kernels/vector/dropout.c \
	backends/kernels/vector/map.c \
	backends/kernels/vector/norm.c \
	backends/kernels/vector/reduce.c \
	backends/kernels/vector/rope.c \
	backends/kernels/vector/simd.h \
	backends/kernels/vector/softmax.c \
	backends/kernels/vector/table.c \
	backends/kernels/vector/vector.h \
	backends/kernels/vector/words.h
VECTOR_FLAGS = $(AM_CFLAGS) -ffp-contract=fast -fno-math-errno -fopenmp-simd -Wno-psabi
AVX512_FLAGS = -DLANES=16 -mfma -mavx512f -mavx512dq -mavx512bw -mavx512vl

noinst_LTLIBRARIES += backends/kernels/libportable.la
backends_kernels_libportable_la_SOURCES = $(VECTOR_SOURCES)
backends_kernels_libportable_la_CFLAGS = $(VECTOR_FLAGS) -DISA=portable -DLANES=4
INSTRUCTION_SETS = backends/kernels/libportable.la

if X86_64
noinst_LTLIBRARIES += backends/kernels/libavx2.la backends/kernels/libavx512.la
backends_kernels_libavx2_la_SOURCES = $(VECTOR_SOURCES)
backends_kernels_libavx2_la_CFLAGS = $(VECTOR_FLAGS) -DISA=avx2 -DLANES=8 -mavx2 -mfma
backends_kernels_libavx512_la_SOURCES = $(VECTOR_SOURCES)
backends_kernels_libavx512_la_CFLAGS = $(VECTOR_FLAGS) -DISA=avx512 $(AVX512_FLAGS)
INSTRUCTION_SETS += backends/kernels/libavx2.la backends/kernels/libavx512.la
endif

if X86_BF16
noinst_LTLIBRARIES += backends/kernels/libavx512bf16.la backends/kernels/libamx.la
backends_kernels_libavx512bf16_la_SOURCES = $(DOT_SOURCES)
backends_kernels_libavx512bf16_la_CFLAGS = $(VECTOR_FLAGS) -DISA=avx512bf16 -DBF16_DOT \
	$(AVX512_FLAGS) -mavx512bf16
backends_kernels_libamx_la_SOURCES = $(PRODUCT_SOURCES) backends/kernels/product/tiles.c
backends_kernels_libamx_la_CFLAGS = $(VECTOR_FLAGS) -DISA=amx -DDOT_ISA=avx512bf16 -DBF16_TILES \
	$(AVX512_FLAGS) -mavx512bf16 -mamx-tile -mamx-bf16
INSTRUCTION_SETS += backends/kernels/libavx512bf16.la backends/kernels/libamx.la
endif

noinst_LTLIBRARIES += backends/kernels/libdispatch.la
backends_kernels_libdispatch_la_SOURCES = backends/kernels/dispatch.c backends/kernels/kernels.h
backends_kernels_libdispatch_la_LIBADD = $(INSTRUCTION_SETS)

# OpenBLAS is opened at run time; see openblas.c.
noinst_LTLIBRARIES += backends/kernels/libthreaded.la
backends_kernels_libthreaded_la_SOURCES = \
	backends/kernels/parallel.c \
	backends/kernels/parallel.h \
	backends/kernels/product/multiplier.h \
	backends/kernels/product/openblas.c \
	backends/kernels/product/product.c \
	backends/kernels/product/product.h
backends_kernels_libthreaded_la_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS)
