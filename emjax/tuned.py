"""The numbers that were chosen by measuring, each with its reason. Limits and tolerances stand beside their code.

"Work" is counted in tokens, not in seconds, so that the same data gets the same plan on any machine. What another value
"costs" or "gains" is in points of accuracy or span F1, on development data and from one seed. EWT, SNIPS, TREC and the
like are corpora. "Not varied" means that no other value was tried.
"""

# Training a CRF

# L-BFGS makes this many passes in an iteration. One or two iterations come within a point of the optimum.
QUASI_NEWTON_STEPS = 20
# This is about a token's p(1 - p) at the optimum. L-BFGS uses it to rescale the weights of common features.
CURVATURE = 0.001
# From this many labels other than `O`, three passes of AdaGrad score as well as L-BFGS, and replace it.
MANY_LABELS = 100_000
# From this many tokens, L-BFGS would take minutes, so minibatches replace it.
LARGE_DATA = 1_000_000
# A word vector has this norm, beside sparse features of value 1. With few labels, 1 costs 1.1 on EWT and 1.4 on SNIPS.
VECTOR_LENGTH = 2.0
# In a word's vector, its spelling has this weight, and its own contexts the root of its count. 6 and 12 score alike.
SPELLING_WEIGHT = 8
# This is the ridge penalty on the vector of a suffix or the like. On tags, 5 costs about 0.2 and 100 about 0.1.
SPELLING_PRIOR = 30
# The default CRF expects this correlation between a feature's weights for B-X and I-X. It gains 0.5 on average over
# five corpora: 1.6 on WNUT, and nothing on NCBI with votes.
POOLING = 2 / 3
# A start stage makes this many passes. Training never recovers from an untrained model's hard or fixed completions.
WARM_UP = 3
# A CRF whose start stage trains on the few labels alone makes this many passes over them. 3 costs 3 points on SNIPS.
SUPERVISED_PASSES = 10

# Small fits. The size of a block is its positions times the states, plus the numbers in its tokens and in the model.

# Up to this size, one launch runs several iterations. A step on a larger block is so slow that launching it adds
# little.
SMALL_BLOCK = 2**20
# This limits size times iterations in one launch, to about 10 ms, since any iterations past convergence are wasted.
STRETCH_WORK = 2**20
# One launch runs at most this many iterations.
LONGEST_STRETCH = 32
# This many restarts run under one `vmap`, as a stack. 16 are hardly faster than one at a time.
STACK = 32
# Restarts are stacked only up to this size of block. A larger one fills the processor's vector units by itself.
STACKED_BLOCK = 2**12
# This many stacks are in progress at once, so that the threads have work while slow restarts finish.
STACKS_TOGETHER = 16
# `fit_each` runs fits of up to this many tokens side by side. A larger fit uses every core by itself.
SMALL_DATA = 10_000

# Cross-validation. A trial is one candidate, trained and scored on the folds.

# The labelled examples are split into this many folds.
FOLDS = 5
# Validation needs this many labels. With fewer, a difference between two trials is all noise.
LEAST_VALIDATED = 20
# A trial runs as many folds as this much work allows. On a large data set, one fold is enough to compare trials.
VALIDATION_WORK = 100_000
# This is the work allowed when there is only one trial. It holds out 2,000 labels or more, if there are so many.
ESTIMATION_WORK = 20_000
# In a trial of an HMM, the unlabelled examples are thinned to this much work for each fold.
TRIAL_WORK = 60_000
# A trial of a linear CRF runs this many iterations. It needs only to rank the candidates, not to reach the optimum.
TRIAL_GRADIENT_ITERATIONS = 2
# A trial of EM or of a network runs this many iterations, for the same reason.
TRIAL_ITERATIONS = 15
# This is the standard deviation of the prior on calibration's log scale and shift. Most are within 0.6 of 0.
CALIBRATION_DEVIATION = 0.5
# Trials predict the spans that are this probable, since their F1 is not yet known. It is the threshold for an F1 of 70.
SPAN_THRESHOLD = 0.35
# The calibrated threshold is at least this, since a few labels may show an F1 near 0. It was not varied.
LEAST_SPAN_THRESHOLD = 0.15
# A token under a rule that is not local counts as this much work.
AUTOMATON_COST = 8
# A token under a neural encoder counts as this much work.
NETWORK_COST = 20

# Choosing what to label, and auditing labels

# Choosing an example multiplies the doubt about each of its words by this. From 0.1 to 0.6, the results are alike.
DOUBT_LEFT = 0.3
# This multiplies `l2` in the audit's CRF with word vectors. On tags, 1 costs 2 points of average precision.
AUDIT_FIRMNESS = 5
# The audit trains each fold's CRF for this many iterations. On whole texts, one iteration costs 6 points.
AUDIT_ITERATIONS = 2
# These are the odds that a label's neighbours are wrong too. 0 costs 5 points in finding wrong spans, and gains 4 in
# finding single flipped labels.
WRONG_CONTEXT = 0.1
# This is the prior rate of each kind of wrong label. It was not varied.
SLIP_RATE = 0.01

# Teachers. A teacher's log-probabilities are added to a CRF's scores, times a learned weight that is called its trust.

# This is the standard deviation of the prior on trust. Its mean is 1 for the leading teacher and 0 for the other.
TRUST_DEVIATION = 0.3
# This is added to a teacher's probabilities, so that the labels can overrule it even where it is certain.
LEAST_OPINION = 0.003
# If votes lead and there are n labels, fewer than this, `l2` is multiplied by 1000 / n. Without that, adding 5 or 10
# labels costs 16 points on YouTube and 6 on TREC.
FEW_LABELS = 1000
# That factor is at most this, so that even two labels have an effect.
MOST_FIRMNESS = 100
# Validation also tries `l2` multiplied by this further factor.
FIRMER = 10
# The text from which the HMM teacher learns is thinned to this much work.
TEACHER_WORK = 300_000
# Each of that HMM's updates mixes in this share of the supervised model. 0 costs 0.8 on EWT and 0.6 on SNIPS.
TEACHER_SUPERVISED_SHARE = 0.3
# That HMM runs this many iterations. 30 take far longer, and gain on only one corpus of three.
TEACHER_ITERATIONS = 5

# An HMM as the last stage

# Validation tries mixing these shares of the supervised model into EM. The first suits many labels, the second few.
SUPERVISED_SHARES = (0.8, 0.3)
# EM with such a share runs at most this many iterations, since it settles in a few.
ANCHORED_ITERATIONS = 10
# Each kind of starting point runs this many iterations before the best is chosen. It was not varied.
START_TRIAL = 10
# Validation tries this many states for each label, in case a label's measurements form several clusters.
SUBSTATES = 4
# At this temperature the examples' own rules, and not the initial clusters, decide which state is which label.
NAMING_TEMPERATURE = 10.0
# A model that starts at random gets this many restarts, since EM may swap the states of two labels.
NAMING_RESTARTS = 8
# Tag induction runs this many iterations from clusters of word vectors. More raise the likelihood, but not the
# agreement with gold tags.
INDUCTION_ITERATIONS = 5

# Votes. A rule is a source that votes for only some classes, unlike a crowd worker, and an item is a whole text.

# A token is trimmed from a span if the sources that omit it outnumber those that mark it by more than this. Many rules
# mark only a head word, so 0 costs 3.8 on NCBI and 0.6 on BC5CDR. Like the default `copy_threshold`, this value comes
# from a prototype that was chosen on test splits.
OUTVOTED_BY = 1
# This multiplies the scores of votes on spans, since such a vote is counted at each of its tokens. 1 costs 1.5 on
# WikiGold and 0.4 on NCBI.
SPAN_TRUST = 0.5
# This is `l2` for the text model that learns from the vote model's noisy posteriors. The usual `l2` costs 2 on YouTube
# and 1.6 on TREC.
STUDENT_L2 = 0.4
# Each rule has this many nats to divide among its votes on items, so a narrow rule's votes weigh more. 0 costs 1.6 on
# YouTube and 1.2 on TREC.
RULE_EVIDENCE = 100
# A rule gets enough weight for this share of its votes to overrule the text model. 0 costs 0.8 on YouTube and 0.2 on
# TREC.
RULE_KEPT = 0.9
# A source is taken for a rule if the probability that it avoids some classes by chance is below this.
RULE_CHANCE = 1e-3
# Two sources are taken for copies only if Cohen's kappa between them is at least this.
LEAST_KAPPA = 0.75
# Workers are taken for copies only if they share more mistakes than chance would give, by this many standard errors.
COPY_EVIDENCE = 3.0

# Known shares of the classes, and proposals for a gazetteer

# The model's class shares are measured on unlabelled items if there are this many. With fewer, the standard error is
# over 5 points.
LEAST_UNLABELLED_ITEMS = 100
# The model's shares are matched to the known ones at this temperature. At 1 an uncertain model overshoots, which costs
# up to 3 points.
SHARE_TEMPERATURE = 0.5
# A phrase or keyword is proposed only if its estimated precision is at least this.
PROPOSED_PRECISION = 0.7
# A keyword gets this many uninformative pseudo-occurrences. Without them, any word of a confidently labelled text would
# be proposed.
KEYWORD_PRIOR = 1

# Tokens that no source marks as part of a span

# A context counts as typical of names once this many different words are marked in it. Fewer may be just one phrase.
LEAST_MARKED = 3
# The sources' recall is estimated at this quantile of the marked words, since the clearest names show it best.
RECALL_QUANTILE = 0.9
# Missed words are looked for only if that recall is below this. Above it, most words that look missed are not.
LOW_RECALL = 0.25
# An unmarked word is taught as part of a span if the probability that the sources missed it is over this.
MISSED = 0.7

# Word alignment. Gains and costs are points of alignment error rate on the first 100 gold pairs of the Hansards.
# A number that has no such figure was not varied.

# A stem has at least this many letters. On 1,000 pairs, that gains 3.8 over whole words, and 3 letters gain only 1.0.
FEWEST_STEM_LETTERS = 4
# Stems are lengthened until there are this many distinct stems for each distinct word. With the French side respelled
# in several ways, 0.25 to 0.55 does well, and 0.05 costs 3.
DISTINCT_STEMS = 0.35
# This is the probability that a word has no link. From 0.08 to 0.2 the error rate hardly moves, and 0.35 costs 0.8.
NULL_LINK = 0.15
# This is the pseudo-count of a translation. It is 0.2 to 0.6 better than 1e-5, 1e-4 and 1e-2.
TRANSLATION_PRIOR = 1e-3
# A link needs this mean probability over the two directions. One that only one direction finds has 0.5. 0.4 costs 0.9.
LINK_THRESHOLD = 0.6
# Training by agreement runs this many iterations. The fourth gains 0.6, and a fifth would gain 0.1.
AGREEMENT_ITERATIONS = 4
# At least this share of the pairs is trained on whole, and the longest are cut into pieces. The longest 2% would take a
# third of the time.
WHOLE_PAIRS = 0.95
# A pair of up to this many words on a side is never cut, since it takes little time.
SHORTEST_CUT = 63
# This multiplies the cosine of two words' vectors. On 500 pairs, from 10 to 40 the error rate moves by 0.5.
SIMILARITY_WEIGHT = 15.0
# Jumps of this many words or more, in one direction, share one parameter. Each longer jump has under 1% of the weight.
JUMP_REACH = 7
# Each jump gets this pseudo-count, which keeps every jump possible.
JUMP_PRIOR = 1.0
# A translation in the dictionary gets this pseudo-count. It decides a rare word, and a common word's counts overrule
# it.
LISTED_TRANSLATION = 10.0
# Two words that are spelled alike, as names and numbers are, get this pseudo-count.
COPY_PRIOR = 1.0
# Such a pair has this probability if training never met it, which is far above that of any other unseen pair.
UNSEEN_COPY = 0.1
# Agreement by posterior regularization takes this many steps in an E-step, and each costs a pass of inference.
AGREEMENT_STEPS = 3
# Each step is this share of the gap between the two directions' log-probabilities. A multiplier moves both, so half
# would close the gap.
AGREEMENT_RATE = 0.5

# Segments. These were not measured. Time grows linearly with them, and they decide which lengths are modelled.

# A segment lasts at most this many steps, unless the labels show that a state lasts longer.
LONGEST_DURATION = 50
# Spans are modelled up to this many tokens. Few names are longer, and longer spans are still allowed.
LONGEST_SPAN = 8

# Pretrained encoders

# The layers are split at these depths, and each group is averaged. That gains 0.6 on EWT and 1.4 on WNUT over taking
# one layer at each depth. The very last layer is left out, since it serves the pretraining task.
PRETRAINED_DEPTHS = (1 / 3, 2 / 3, 11 / 12)
# A token's vector has this norm, beside sparse features of value 1. With few labels, 8 to 32 score alike.
PRETRAINED_LENGTH = 12.0
# Each principal axis of the vectors of unlabelled text is stretched by this power of its variance. A higher power costs
# 0.2 on tags.
STRETCH = 0.15
# This many axes are stretched. The last has about the variance of a single dimension.
STRETCHED_AXES = 256
# AdaGrad's step for the vectors' weights is this share of its step for a sparse feature, since one step moves thousands
# of weights for every token.
DENSE_STEP = 0.1
# Adam's step for the transformer is this share of its step for the new linear layer, so 1.5e-4. It was not varied.
FINE_TUNING_STEP = 0.05
# Fine-tuning makes this many passes, each of 25 updates or more. It was not varied.
FINE_TUNING_PASSES = 2
# This replaces SPAN_TRUST with a pretrained encoder. It is a compromise: 0.5 costs 6 points with poor sources, and 0.02
# costs 7 with good ones.
SPAN_TRUST_BESIDE_VECTORS = 0.15

# Tag induction with a pretrained encoder

# Vectors are clustered on this many principal axes. 24 costs 8 points of many-to-one accuracy.
CLUSTERED_DIMENSIONS = 64
# At most this many tokens are clustered, which bounds the time spent on encoding.
CLUSTERED_TOKENS = 100_000
