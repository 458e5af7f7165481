# The objectives.

plugin_LTLIBRARIES += plugins/objective-causal_lm.la
plugins_objective_causal_lm_la_SOURCES = \
	plugins/objectives/causal_lm/causal_lm.c \
	plugins/objectives/causal_lm/untrained.c \
	plugins/objectives/causal_lm/untrained.h
plugins_objective_causal_lm_la_LIBADD = $(SDK) $(JANSSON_LIBS)
plugins_objective_causal_lm_la_LDFLAGS = $(PLUGIN_FLAGS)

noinst_LTLIBRARIES += plugins/libclassify.la
plugins_libclassify_la_SOURCES = \
	plugins/objectives/classify/head.c \
	plugins/objectives/classify/head.h

plugin_LTLIBRARIES += plugins/objective-classify.la
plugins_objective_classify_la_SOURCES = \
	plugins/objectives/classify/classify.c
plugins_objective_classify_la_LIBADD = plugins/libclassify.la $(SDK)
plugins_objective_classify_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/objective-rerank.la
plugins_objective_rerank_la_SOURCES = \
	plugins/objectives/classify/rerank.c
plugins_objective_rerank_la_LIBADD = plugins/libclassify.la $(SDK)
plugins_objective_rerank_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/objective-dpo.la
plugins_objective_dpo_la_SOURCES = \
	plugins/objectives/dpo.c
plugins_objective_dpo_la_LIBADD = $(SDK)
plugins_objective_dpo_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/objective-distill.la
plugins_objective_distill_la_SOURCES = \
	plugins/objectives/distill.c
plugins_objective_distill_la_LIBADD = plugins/libclassify.la $(SDK)
plugins_objective_distill_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/objective-embed.la
plugins_objective_embed_la_SOURCES = \
	plugins/objectives/embed/embed.c \
	plugins/objectives/embed/encoder.c \
	plugins/objectives/embed/encoder.h \
	plugins/objectives/embed/losses.c \
	plugins/objectives/embed/losses.h
plugins_objective_embed_la_LIBADD = $(SDK)
plugins_objective_embed_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/objective-grpo.la
plugins_objective_grpo_la_SOURCES = \
	plugins/objectives/grpo/command.c \
	plugins/objectives/grpo/command.h \
	plugins/objectives/grpo/groups.c \
	plugins/objectives/grpo/grpo.c \
	plugins/objectives/grpo/log.c \
	plugins/objectives/grpo/loss.c \
	plugins/objectives/grpo/objective.h \
	plugins/objectives/grpo/rewards.c \
	plugins/objectives/grpo/rewards.h \
	plugins/objectives/grpo/update.c
plugins_objective_grpo_la_LIBADD = plugins/libanswers.la $(SDK) $(JANSSON_LIBS) \
	$(PCRE2_LIBS) $(XXHASH_LIBS) -lm
plugins_objective_grpo_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/objective-masked_lm.la
plugins_objective_masked_lm_la_SOURCES = \
	plugins/objectives/masked_lm.c
plugins_objective_masked_lm_la_LIBADD = $(SDK)
plugins_objective_masked_lm_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/objective-multiple_choice.la
plugins_objective_multiple_choice_la_SOURCES = \
	plugins/objectives/multiple_choice.c
plugins_objective_multiple_choice_la_LIBADD = $(SDK)
plugins_objective_multiple_choice_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/objective-qa.la
plugins_objective_qa_la_SOURCES = \
	plugins/objectives/qa.c
plugins_objective_qa_la_LIBADD = $(SDK)
plugins_objective_qa_la_LDFLAGS = $(PLUGIN_FLAGS)

plugin_LTLIBRARIES += plugins/objective-tag.la
plugins_objective_tag_la_SOURCES = \
	plugins/objectives/tag.c
plugins_objective_tag_la_LIBADD = $(SDK)
plugins_objective_tag_la_LDFLAGS = $(PLUGIN_FLAGS)
