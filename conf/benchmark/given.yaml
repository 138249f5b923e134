# Any test set, by the competition's metric.
name: given   # the convention that is followed. Choose it with `benchmark=`
# each molecule's candidates, in place of the pool: a JSON object from id or true SMILES to a list of SMILES, or a
# table of id and SMILES
candidates: null
identity: metric   # `metric`, or `inchikey14`: the ordinary InChIKey's first block, with no tautomer step
unit: molecule   # `molecule`, or `spectrum` to ask each on its own
fold: null   # the fold of the file to test; its fold `train` is then the whole training set
folds: null   # a table of `identifier` and `fold`, if the file has no such column
purge: false   # true takes the truths and their analogs out of training
