name: given
candidates: null   # a file of each molecule's candidates, in place of the pool
identity: metric   # or inchikey14: the ordinary InChIKey's first block, with no tautomer step
unit: molecule     # or spectrum, to ask each on its own
fold: null         # the fold of the file to test; its fold `train` is then the training set
folds: null        # a table of identifier and fold, if the file has no such column
purge: false       # true takes the truths and their analogs out of training
