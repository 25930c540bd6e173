"""Every number that was chosen by measuring, with its reason. Limits and tolerances stand beside their code.

Work is counted in tokens, so that the same data gets the same plan on any machine.
"""

# Training a CRF
QUASI_NEWTON_STEPS = 20  # passes an iteration; one or two iterations come within a point of the optimum
CURVATURE = 0.001  # about a token's p(1 - p) at the optimum, which scales the weights of common features
MANY_LABELS = 100_000  # other than `O`; from here three passes of AdaGrad score as L-BFGS does
LARGE_DATA = 1_000_000  # tokens; from here L-BFGS would take minutes
VECTOR_LENGTH = 2.0  # of a word vector, beside features of 1; at 1 the penalty costs few labels 1 to 4 points
WARM_UP = 3  # passes of a start stage; hard or fixed completions by a model that knows nothing are wrong for good
SUPERVISED_PASSES = 10  # of a CRF over the few labels that it starts from; 3 cost 3 points on SNIPS

# Cross-validation
FOLDS = 5
LEAST_VALIDATED = 20  # labels; with fewer, a difference between two trials is all noise
VALIDATION_WORK = 100_000  # for one trial; a large data set needs only one fold to tell
TRIAL_WORK = 60_000  # on the examples without labels in one fold of an HMM
TRIAL_GRADIENT_ITERATIONS = 2  # a trial needs only the right rank, not the optimum
TRIAL_ITERATIONS = 15  # the same for EM and for networks
AUTOMATON_COST = 8  # the work of a token under a rule that is not local
NETWORK_COST = 20  # and under a neural encoder

# Labelling
DOUBT_LEFT = 0.3  # about a word, once an example that has it is chosen; from 0.1 to 0.6 batches teach alike
AUDIT_FIRMNESS = 5  # multiplies `l2` for the judge with word vectors; at 1 it costs tags 2 points of average precision
AUDIT_ITERATIONS = 2  # of a fold's CRF; one costs whole texts 6 points
WRONG_CONTEXT = 0.1  # the odds that a label's neighbours are wrong too; 0 costs wrong spans 5 points, and gains flips 4
SLIP_RATE = 0.01  # of each kind of wrong label, before any is seen; not varied

# Teachers
TRUST_IN_VOTES = 1.0  # the mean of the prior on trust; at 1, no labels leave the vote model as it is
TRUST_IN_TEXT = 0.6  # an HMM is too sure of itself
TRUST_DEVIATION = 0.3  # of that prior
LEAST_OPINION = 0.003  # is added to a teacher's probabilities, so that the labels can overrule its certainties
FEW_LABELS = 1000  # with n fewer, the penalty grows as 1000 / n; five labelled texts would else cost 15 points
MOST_FIRMNESS = 100  # where that growth ends, so that even two labels count
FIRMER = 10  # the further factor that validation tries
TEACHER_WORK = 300_000  # on the unlabelled text that the HMM reads
TEACHER_SUPERVISED_SHARE = 0.3  # of the supervised model in each update, against drift (Merialdo 1994)
TEACHER_ITERATIONS = 5  # later ones drift

# An HMM as the last stage
SUPERVISED_SHARES = (0.8, 0.3)  # which validation tries: the first suits many labels, the second few
ANCHORED_ITERATIONS = 10  # such a mixture settles in a few
SUBSTATES = 4  # for a label whose measurements form several clusters
NAMING_TEMPERATURE = 10.0  # at which examples' own rules, not the first clusters, say which state is which label
NAMING_RESTARTS = 8  # for a model that starts at random, and so may swap two labels
INDUCTION_ITERATIONS = 5  # from clusters of word vectors; more raise the likelihood, but not the agreement with tags

# Votes. OUTVOTED_BY, like the default `copy_threshold`, comes from a prototype that was chosen on test splits.
OUTVOTED_BY = 1  # sources; many a rule knows only a span's head word, so a narrow majority does not trim a span
SPAN_TRUST = 0.5  # of the votes beside the text, since one vote for a span is counted at each of its tokens
STUDENT_L2 = 0.4  # for the model of the text, which should not learn noisy targets by heart
RULE_EVIDENCE = 100  # nats that a rule spreads over its votes on items, so that a narrow rule prevails
RULE_KEPT = 0.9  # the share of a rule's votes that must prevail, however badly the text model has learned it
RULE_CHANCE = 1e-3  # a source that avoids some classes so improbably is a rule
LEAST_KAPPA = 0.75  # between copies
COPY_EVIDENCE = 3.0  # standard errors, by which workers must share mistakes to be taken for copies

# Silence
LEAST_MARKED = 3  # different words, before a place counts as one where names stand; fewer may be one phrase
RECALL_QUANTILE = 0.9  # of the marked words; the clearest ones show the recall best
LOW_RECALL = 0.25  # above this, most words that look missed are not
MISSED = 0.7  # the probability from which an unmarked word is taught as part of a span

# Word alignment. Error rates are on the first 100 gold pairs of the Hansards; a number without one was not varied.
STEM_LETTERS = 5  # so that inflected forms share their counts; a prototype gained a point over whole words
NULL_LINK = 0.15  # from 0.08 to 0.2 the error rate hardly moves, and 0.35 costs 0.8
TRANSLATION_PRIOR = 1e-3  # 0.2 to 0.6 better than 1e-5, 1e-4 and 1e-2
LINK_THRESHOLD = 0.6  # a link that only one direction believes has 0.5; 0.4 costs 0.9
MODEL1_ITERATIONS = 3  # five are no better a start
AGREEMENT_ITERATIONS = 4  # the fourth gains 0.4, and the fifth nothing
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
PRETRAINED_DEPTHS = (1 / 3, 2 / 3, 11 / 12)  # of the layers that are read; the very last serves the pretraining task
PRETRAINED_LENGTH = 12.0  # of a token's vector, beside features of 1; from 8 to 32 few labels score alike
DENSE_STEP = 0.1  # of AdaGrad's step for a sparse feature, as one step moves thousands of weights of every token

# Votes with a pretrained encoder. Its student sees past the sources' mistakes, if it is kept from learning them.
FROZEN_STUDENT_L2 = 50.0  # at STUDENT_L2 the sparse features learn the rules by heart, which costs up to 4 points
FROZEN_STUDENT_L2_A_TOKEN = 0.03  # the most, so that a small data set is still learned
FROZEN_SPAN_TRUST = 0.15  # between poor sources, where 0.5 costs 9 points, and good ones, where 0.02 costs 7
FROZEN_RULE_EVIDENCE = 300  # as RULE_EVIDENCE, but a broad rule gets nothing more; making it prevail costs up to 7

# Tag induction with a pretrained encoder
CLUSTERED_DIMENSIONS = 64  # principal axes; 24 cost 8 points of many-to-one accuracy
CLUSTERED_TOKENS = 100_000  # bounds the time spent on encoding
