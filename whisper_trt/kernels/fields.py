"""The columns and codes of the tables in `state.py`. Triton kernels read them as compile-time constants."""

from whisper_trt.options import MAX_BEAM_SIZE

BEAMS = MAX_BEAM_SIZE

# A search's record, as integers. Lengths and positions count from the first token of the prompt.
TICKET = 0  # Tells this search from the earlier ones in its slot.
WIDTH = 1
PROMPT_LENGTH = 2
MIN_LENGTH = 3
MAX_LENGTH = 4
START_POSITION = 5  # Of <|startoftranscript|>, where the no-speech probability is read.
RULES = 6
FIRST_CELL = 7
FINISH_AFTER = 8  # This many finished hypotheses end the search.
SEED = 9
CUT_LOOPS = 10
LENGTH = 11  # At first the prompt and the draft; afterwards, of each beam.
STEPS = 12
FINISHED = 13
STOPPED = 14
RESULT_LENGTH = 15
RESULT_ENDING = 16  # Zero until there is a result.
# Cross-attention skips the frames before the first of these, and those from the second to the third.
HEARD_FROM = 17
HEARD_UNTIL = 18
PADDING_FROM = 19
TERMS = 20  # Where its tree of key terms starts among the nodes, or 0 if it has none.
BANNED = 21  # The flags of further tokens that it may not write.
NODES = 24  # One for each beam: its node in that tree.
# The same record, as floats.
TEMPERATURE = NODES + BEAMS
LENGTH_PENALTY = TEMPERATURE + 1
NO_SPEECH = TEMPERATURE + 2
RESULT_SCORE = TEMPERATURE + 3  # The model's own, without any bonus.
RESULT_RANK = TEMPERATURE + 4
SCORES = TEMPERATURE + 8  # One for each beam: the sum of its log-probabilities and bonuses,
BONUSES = SCORES + BEAMS  # the sum of its bonuses,
AT_RISK = BONUSES + BEAMS  # and what it would lose of them by leaving its term unfinished.
RECORD_SIZE = AT_RISK + BEAMS

# RULES
TEXT = 0
TIMESTAMPED_TEXT = 1
LANGUAGE = 2
GIVEN_TEXT = 3  # The draft and then the end are the only choices, so one step gives their log-probabilities.

# RESULT_ENDING
ENDED = 1
OUT_OF_ROOM = 2
LOOPING = 3

# A slot's history has a lane for each beam and one for its best result. Each lane has three planes.
RESULT_LANE = BEAMS
LANES = BEAMS + 1
TOKENS = 0
CELLS = 1  # The ancestry table: which cache cell holds each position's key and value.
LOGPROBS = 2
PLANES = 3

# What a decoder step's row stands for.
ROW_SLOT = 0  # Negative for padding, and for a search that has stopped.
ROW_BEAM = 1
ROW_POSITION = 2
ROW_CELL = 3
ROW_FRESH = 4  # How many of the positions before it are rows of this same step, and so not yet in the cache.
ROW_SIZE = 8

# What a row of an encoder pass stands for: a 20 ms frame of one window. A window's rows lie together.
FRAME_SLOT = 0  # Negative for the rows that pad the pass, which make one more window.
FRAME_FIRST = 1  # The window's first row,
FRAME_END = 2  # and the row after its last.
FRAME_POSITION = 3
FRAME_SAMPLE = 4  # Where its audio starts among the pass's samples.
FRAME_AUDIO_LENGTH = 5  # The window's samples,
FRAME_AUDIO_LEFT = 6  # and those from this frame on.
FRAME_BIAS = 7  # A float that is added to its score as a key: the logarithm of the number of frames it stands for.
FRAME_KEPT = 8  # How many kept frames come before the window's rows.
FRAME_KEEP_AT = 9  # Its own place in the pool of kept frames, or -1.
FRAME_FIRST_PAGE = 10  # Of its utterance, or -1.
FRAME_SIZE = 12
# A table of pairs has the same columns, but for these.
PAIR_FIRST = 3  # The two rows of the lower half whose mean it is. Negative if that was kept.
PAIR_SECOND = 4
PAIR_PLACE = 5  # Where that mean is kept, or -1.

# A slot's entry in the table of pages: how many kept rows its cross-attention has in this pass, and then their pages.
PAGE_FRAMES = 64
PAGE_TABLE_KEPT = 0
PAGE_TABLE_PAGES = 1
PAGE_TABLE_SIZE = 28

# A node in a tree of key terms. Children are counted from the root.
NODE_TOKEN = 0
NODE_FIRST_CHILD = 1
NODE_CHILDREN = 2
NODE_ENDING = 3  # Zero unless a term ends here.
NODE_BONUS = 4  # A float.
NODE_SIZE = 5

# NODE_ENDING
ENDS_WITH_WORD = 1
ENDS_ANYWHERE = 2  # In a script that does not mark the ends of words.

# A bonus gives back at most this much of what its token cost, or a term would be repeated for its bonus.
REFUNDED = 0.99

# Rows that read a window's keys and values together. A matrix unit takes no fewer.
GROUP_ROWS = 16
MAX_KEY_SPLITS = 6

# Bits of a token's flags.
SUPPRESSED = 1
SUPPRESSED_AT_FIRST = 2
NAMES_LANGUAGE = 4
CONTINUES_WORD = 8
FIRST_SCRIPT = 16  # This bit and those above it are the scripts that it writes.

# A beam is looping when its last max(LOOP_MIN_TOKENS, LOOP_REPEATS * period) tokens repeat with that period.
LOOP_MAX_PERIOD = 32
LOOP_REPEATS = 4
LOOP_MIN_TOKENS = 32
LOOP_CHECK_EVERY = 8
