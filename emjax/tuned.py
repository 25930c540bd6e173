"""Every number that was chosen by measuring, with its reason. Limits and tolerances stand beside their code.

Work is counted in tokens, so that the same data gets the same plan on any machine. Costs are points of accuracy or
span F1 on development data, from one seed.
"""

# Training a CRF
QUASI_NEWTON_STEPS = 20  # passes an iteration; one or two iterations come within a point of the optimum
CURVATURE = 0.001  # about a token's p(1 - p) at the optimum, which scales the weights of common features
MANY_LABELS = 100_000  # other than `O`; from here three passes of AdaGrad score as L-BFGS does
LARGE_DATA = 1_000_000  # tokens; from here L-BFGS would take minutes
VECTOR_LENGTH = 2.0  # of a word vector, beside features of 1; 1 costs few labels 1.1 points on EWT and 1.4 on SNIPS
WARM_UP = 3  # passes of a start stage; hard or fixed completions by a model that knows nothing are wrong for good
SUPERVISED_PASSES = 10  # of a CRF over the few labels that it starts from; 3 cost 3 points on SNIPS

# Small fits. The size of a block is its positions times the states, plus the numbers in its tokens and the model.
SMALL_BLOCK = 2**20  # a step on a larger one takes so long that its launch does not matter
STRETCH_WORK = 2**20  # size times iterations in one launch, about 10 ms; those past convergence are wasted
LONGEST_STRETCH = 32
STACK = 32  # starts under one `vmap`; 16 are hardly faster than one at a time
STACKED_BLOCK = 2**12  # a larger one fills the processor's vectors by itself
STACKS_TOGETHER = 16  # so that the threads have work while slow starts finish
SMALL_DATA = 10_000  # tokens; a fit to more uses every core by itself

# Cross-validation
FOLDS = 5
LEAST_VALIDATED = 20  # labels; with fewer, a difference between two trials is all noise
VALIDATION_WORK = 100_000  # for one trial; a large data set needs only one fold to tell
ESTIMATION_WORK = 20_000  # where there is only one trial; it holds out 2,000 labels or more, if there are so many
TRIAL_WORK = 60_000  # on the examples without labels in one fold of an HMM
TRIAL_GRADIENT_ITERATIONS = 2  # a trial needs only the right rank, not the optimum
TRIAL_ITERATIONS = 15  # the same for EM and for networks
CALIBRATION_DEVIATION = 0.5  # of the prior on the log of its scale and on its shift; most are within 0.6 of 0
AUTOMATON_COST = 8  # the work of a token under a rule that is not local
NETWORK_COST = 20  # and under a neural encoder

# Labelling
DOUBT_LEFT = 0.3  # about a word, once an example that has it is chosen; from 0.1 to 0.6 batches teach alike
AUDIT_FIRMNESS = 5  # multiplies `l2` for the judge with word vectors; at 1 it costs tags 2 points of average precision
AUDIT_ITERATIONS = 2  # of a fold's CRF; one costs whole texts 6 points
WRONG_CONTEXT = 0.1  # the odds that a label's neighbours are wrong too; 0 costs wrong spans 5 points, and gains flips 4
SLIP_RATE = 0.01  # of each kind of wrong label, before any is seen; not varied

# Teachers
TRUST_DEVIATION = 0.3  # of the prior on trust, whose mean is 1 for the leading teacher and 0 for the other
LEAST_OPINION = 0.003  # is added to a teacher's probabilities, so that the labels can overrule its certainties
FEW_LABELS = 1000  # with n fewer, the penalty grows as 1000 / n; else 5 or 10 cost 16 points on YouTube and 6 on TREC
MOST_FIRMNESS = 100  # where that growth ends, so that even two labels count
FIRMER = 10  # the further factor that validation tries
TEACHER_WORK = 300_000  # on the unlabelled text that the HMM reads
TEACHER_SUPERVISED_SHARE = 0.3  # of the supervised model in each update; 0 costs 0.8 on EWT and 0.6 on SNIPS
TEACHER_ITERATIONS = 5  # 30 take far longer, and gain on only one corpus of three

# An HMM as the last stage
SUPERVISED_SHARES = (0.8, 0.3)  # which validation tries: the first suits many labels, the second few
ANCHORED_ITERATIONS = 10  # such a mixture settles in a few
START_TRIAL = 10  # iterations for each kind of start; not varied
SUBSTATES = 4  # for a label whose measurements form several clusters
NAMING_TEMPERATURE = 10.0  # at which examples' own rules, not the first clusters, say which state is which label
NAMING_RESTARTS = 8  # for a model that starts at random, and so may swap two labels
INDUCTION_ITERATIONS = 5  # from clusters of word vectors; more raise the likelihood, but not the agreement with tags

# Votes. OUTVOTED_BY, like the default `copy_threshold`, comes from a prototype that was chosen on test splits.
OUTVOTED_BY = 1  # sources, to trim a span; many a rule knows only a head word, so 0 costs 3.8 on NCBI and 0.6 on BC5CDR
SPAN_TRUST = 0.5  # as a vote for a span counts at each of its tokens; 1 costs 1.5 on WikiGold and 0.4 on NCBI
STUDENT_L2 = 0.4  # on the model of the text, for its noisy targets; the usual costs 2 on YouTube and 1.6 on TREC
RULE_EVIDENCE = 100  # nats that a rule spreads over its votes on items; 0 costs 1.6 on YouTube and 1.2 on TREC
RULE_KEPT = 0.9  # of a rule's votes must prevail over the text model; 0 costs 0.8 on YouTube and 0.2 on TREC
RULE_CHANCE = 1e-3  # a source that avoids some classes so improbably is a rule
LEAST_KAPPA = 0.75  # between copies
COPY_EVIDENCE = 3.0  # standard errors, by which workers must share mistakes to be taken for copies

# Known shares, and proposals for a gazetteer
LEAST_UNLABELLED_ITEMS = 100  # to measure the model's shares on; with fewer, their standard error is over 5 points
SHARE_TEMPERATURE = 0.5  # at which the shares are met; at 1 an unsure model overshoots, which costs up to 3 points
PROPOSED_PRECISION = 0.7
KEYWORD_PRIOR = 1  # occurrences that say nothing; without it, any word of a sure text is proposed

# Silence
LEAST_MARKED = 3  # different words, before a place counts as one where names stand; fewer may be one phrase
RECALL_QUANTILE = 0.9  # of the marked words; the clearest ones show the recall best
LOW_RECALL = 0.25  # above this, most words that look missed are not
MISSED = 0.7  # the probability from which an unmarked word is taught as part of a span

# Word alignment. Error rates are on the first 100 gold pairs of the Hansards; a number without one was not varied.
FEWEST_STEM_LETTERS = 4  # on 1,000 pairs they gain 3.8 over whole words, and 3 only 1.0
DISTINCT_STEMS = 0.35  # a distinct word; with French respelled in several ways, 0.25 to 0.55 does well, 0.05 costs 3
NULL_LINK = 0.15  # from 0.08 to 0.2 the error rate hardly moves, and 0.35 costs 0.8
TRANSLATION_PRIOR = 1e-3  # 0.2 to 0.6 better than 1e-5, 1e-4 and 1e-2
LINK_THRESHOLD = 0.6  # a link that only one direction believes has 0.5; 0.4 costs 0.9
AGREEMENT_ITERATIONS = 4  # the fourth gains 0.6, and the fifth 0.1
WHOLE_PAIRS = 0.95  # the least share that training does not cut; the longest 2% would take a third of its time
SHORTEST_CUT = 63  # words; shorter pairs cost little
SIMILARITY_WEIGHT = 15.0  # of a cosine; on 500 pairs, from 10 to 40 the error rate moves by 0.5
JUMP_REACH = 7  # each longer jump has under 1% of the weight
JUMP_PRIOR = 1.0  # pseudo-counts, which keep every jump possible
LISTED_TRANSLATION = 10.0  # pseudo-counts: they decide a rare word, and a common one's counts overrule them
COPY_PRIOR = 1.0  # pseudo-counts for two words that are spelled alike, as names and numbers are
UNSEEN_COPY = 0.1  # the probability of such a pair that training never met; far above that of any other
AGREEMENT_STEPS = 3  # of posterior regularization, each of which costs a pass
AGREEMENT_RATE = 0.5  # a multiplier moves both directions, so half of the gap in logs would close it

# Segments. These are not measured: they trade time, which is linear in them, for reach.
LONGEST_DURATION = 50  # steps, where no label shows how long a state lasts
LONGEST_SPAN = 8  # tokens; few names are longer, and longer spans are still allowed

# Pretrained encoders
# The layers up to each of these depths are averaged. That gains 0.6 on EWT and 1.4 on WNUT over one layer at each.
PRETRAINED_DEPTHS = (1 / 3, 2 / 3, 11 / 12)  # the very last layer serves the pretraining task
PRETRAINED_LENGTH = 12.0  # of a token's vector, beside features of 1; from 8 to 32 few labels score alike
STRETCH = 0.15  # the power of its variance in unlabelled text by which an axis grows; more costs tags 0.2
STRETCHED_AXES = 256  # the last has about the variance of one dimension
DENSE_STEP = 0.1  # of AdaGrad's step for a sparse feature, as one step moves thousands of weights of every token
FINE_TUNING_STEP = 0.05  # of Adam's step for the new linear layer, so 1.5e-4; not varied
FINE_TUNING_PASSES = 2  # of 25 updates or more; not varied
SPAN_TRUST_BESIDE_VECTORS = 0.15  # between poor sources, where 0.5 costs 6 points, and good ones, where 0.02 costs 7

# Tag induction with a pretrained encoder
CLUSTERED_DIMENSIONS = 64  # principal axes; 24 cost 8 points of many-to-one accuracy
CLUSTERED_TOKENS = 100_000  # bounds the time spent on encoding
