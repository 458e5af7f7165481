plugin_LTLIBRARIES += plugins/tokenizer-bytes.la
plugins_tokenizer_bytes_la_SOURCES = plugins/tokenizers/bytes.c
plugins_tokenizer_bytes_la_LIBADD = $(SDK) $(JANSSON_LIBS)
plugins_tokenizer_bytes_la_LDFLAGS = $(PLUGIN_FLAGS)

# Tokenizers that a tokenizer.json describes.
plugin_LTLIBRARIES += plugins/tokenizer-pipeline.la
plugins_tokenizer_pipeline_la_SOURCES = \
	plugins/tokenizers/pipeline/added.c \
	plugins/tokenizers/pipeline/added.h \
	plugins/tokenizers/pipeline/files/bulk.c \
	plugins/tokenizers/pipeline/files/bulk.h \
	plugins/tokenizers/pipeline/files/convert.c \
	plugins/tokenizers/pipeline/files/describe.c \
	plugins/tokenizers/pipeline/files/frame.c \
	plugins/tokenizers/pipeline/files/from_bert.c \
	plugins/tokenizers/pipeline/files/from_gpt2.c \
	plugins/tokenizers/pipeline/files/reader.c \
	plugins/tokenizers/pipeline/files/reader.h \
	plugins/tokenizers/pipeline/files/source.c \
	plugins/tokenizers/pipeline/files/source.h \
	plugins/tokenizers/pipeline/files/special.c \
	plugins/tokenizers/pipeline/files/templates.c \
	plugins/tokenizers/pipeline/models/bpe.h \
	plugins/tokenizers/pipeline/models/known.c \
	plugins/tokenizers/pipeline/models/known.h \
	plugins/tokenizers/pipeline/models/read_bpe.c \
	plugins/tokenizers/pipeline/models/run_bpe.c \
	plugins/tokenizers/pipeline/models/unigram.c \
	plugins/tokenizers/pipeline/models/unigram.h \
	plugins/tokenizers/pipeline/models/vocabulary.c \
	plugins/tokenizers/pipeline/models/vocabulary.h \
	plugins/tokenizers/pipeline/models/wordpiece.c \
	plugins/tokenizers/pipeline/models/wordpiece.h \
	plugins/tokenizers/pipeline/offsets.c \
	plugins/tokenizers/pipeline/offsets.h \
	plugins/tokenizers/pipeline/pipeline.c \
	plugins/tokenizers/pipeline/stages.c \
	plugins/tokenizers/pipeline/stages.h \
	plugins/tokenizers/pipeline/steps/bert.c \
	plugins/tokenizers/pipeline/steps/bert.h \
	plugins/tokenizers/pipeline/steps/charsmap.c \
	plugins/tokenizers/pipeline/steps/charsmap.h \
	plugins/tokenizers/pipeline/steps/metaspace.c \
	plugins/tokenizers/pipeline/steps/metaspace.h \
	plugins/tokenizers/pipeline/steps/oniguruma.c \
	plugins/tokenizers/pipeline/steps/pattern.c \
	plugins/tokenizers/pipeline/steps/pattern.h \
	plugins/tokenizers/pipeline/steps/read_steps.c \
	plugins/tokenizers/pipeline/steps/run_steps.c \
	plugins/tokenizers/pipeline/steps/steps.h \
	plugins/tokenizers/pipeline/steps/trace.c \
	plugins/tokenizers/pipeline/steps/words.c \
	plugins/tokenizers/pipeline/steps/words.h \
	plugins/tokenizers/pipeline/text/text.c \
	plugins/tokenizers/pipeline/text/text.h \
	plugins/tokenizers/pipeline/text/unicode.c \
	plugins/tokenizers/pipeline/text/unicode.h
plugins_tokenizer_pipeline_la_LIBADD = \
	$(SDK) $(JANSSON_LIBS) $(PCRE2_LIBS) $(UTF8PROC_LIBS) $(XXHASH_LIBS) -lm
plugins_tokenizer_pipeline_la_LDFLAGS = $(PLUGIN_FLAGS)
