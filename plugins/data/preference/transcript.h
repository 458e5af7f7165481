/* Conversations as Anthropic's HH-RLHF writes them: "\n\nHuman: ...\n\nAssistant: ..." */
#ifndef PLUGINS_DATA_PREFERENCE_TRANSCRIPT_H
#define PLUGINS_DATA_PREFERENCE_TRANSCRIPT_H

#include "../chat/dialog.h"

/* Its messages, which the dialog owns; or null if the text is no transcript. */
json_t *transcript_messages(struct dialog *d, const char *text, int64_t bytes);
/* Whether the text is a transcript that stops where an answer is to start. */
bool transcript_asks(const char *text, int64_t bytes);

#endif
