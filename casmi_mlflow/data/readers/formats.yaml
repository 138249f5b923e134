# What libraries and tools call things. Each entry gives our name, then theirs, best first.
# A table's columns are compared without case, spaces or punctuation.
# If a change here alters how a library or a pool is read, raise FORMAT in spectral_library.py or database.py.

# A text record's fields, by their usual names: in lower case, with _ for a space, without . , : ; ! or ?
fields:
  smiles: [smiles, computed_smiles]
  inchi: [inchi, computed_inchi]
  inchikey: [inchikey, inchi_aux]
  formula: [formula, molecular_formula]
  precursor: [precursor_mz, precursor_m/z, pepmass, preion]
  adduct: [adduct, adductionname, precursor_ion_type, ion_type, ion, ionization]
  mode: [ionmode, ionization_mode, polarity]
  charge: [charge]
  level: [ms_level, msms, mstype]
  energy: [collision_energy, ce]
  second_energy: [colenergy2]
  nce: [nce, normalized_collision_energy]
  fragmentation: [fragmentation_method, fragmenation_method, fragmentation_mode, method]  # mzmine misspells it
  instrument_type: [instrument_type, insttype]
  analyzer: [ms_mass_analyzer, msmassanalyzer]
  manufacturer: [ms_manufacturer, msmanufacturer]
  instrument_model: [instrument, instname]
  name: [compound_name]
  title: [title]
  feature: [feature_id, featureid, peakid]
  seconds: [rt_in_seconds]
  minutes: [rt_in_minutes]
  retention_time: [retention_time]
  file: [query_file]
  identifier: [identifier]
  scan: [scans]
  fold: [fold]
  peak_count: [num_peaks]

# Each usual name, then others that mean just the same. Of these, the first in the record counts.
synonyms:
  compound_name: [name, compoundname, ch$name]
  smiles: [ch$smiles]
  inchi: [stdinchi, ch$iupac, synon_metb_inchi]
  inchikey: [synon_metb_inchikey]
  inchi_aux: [inchiaux]
  formula: [ch$formula]
  precursor_mz: [precursormz, precursor, precursor_mass, precursormass]
  adduct: [precursor_type, precursortype]
  ionization: [ionimethod]
  ionmode: [ion_mode, ionpolarity, ionpol]
  charge: [precursor_charge, precursorcharge]
  ms_level: [mslevel, ms_type, spectrum_type]
  collision_energy: [collisionenergy, colenergy]
  fragmentation_mode: [special_fragmentation]
  instrument: [source_instrument, ac$instrument]
  instrument_type: [instrumenttype, ac$instrument_type]
  retention_time: [rt, retentiontime, rettime, rt_query]
  rt_in_seconds: [rtinseconds]
  rt_in_minutes: [rtinminutes]
  num_peaks: [numpeaks, pk$num_peak]
  comment: [comments]

# These two give their name first, then the field that it becomes.
sirius_fields:
  compound: name
  parentmass: precursor_mz
  instrumentation: instrument
  rt: rtinseconds
massbank_tags:
  ACCESSION: accession
  RECORD_TITLE: record_title
  DEPRECATED: deprecated
  AUTHORS: authors
  LICENSE: licence
  COPYRIGHT: copyright
  CH$NAME: library_name  # not compound_name, which would become a query's id
  CH$FORMULA: formula
  CH$SMILES: smiles
  CH$IUPAC: inchi
  CH$LINK INCHIKEY: inchikey
  AC$INSTRUMENT: instrument
  AC$INSTRUMENT_TYPE: instrument_type
  AC$MASS_SPECTROMETRY MS_TYPE: ms_level
  AC$MASS_SPECTROMETRY ION_MODE: ionmode
  AC$MASS_SPECTROMETRY COLLISION_ENERGY: collision_energy
  MS$FOCUSED_ION PRECURSOR_M/Z: precursor_mz
  MS$FOCUSED_ION PRECURSOR_TYPE: adduct
  PK$NUM_PEAK: num_peaks

# The columns that any table may have.
molecule_id: [molecule_id, molecule, mol_id, query_id, query, id]
smiles: &smiles [normalized_smiles, canonical_smiles, smiles, compound_smiles, isomeric_smiles, structure_smiles,
  smiles_string, connectivity_smiles, original_smiles, smi]
inchi: &inchi [inchi, standard_inchi, compound_inchi, structure_inchi, inchi_string, inchi_code]

# A table with a spectrum in each row, such as MassSpecGym's. Our names are those of fields.
spectrum_columns:
  smiles: *smiles
  inchi: *inchi
  mzs: [mzs, ms2_mzs]
  intensities: [intensities, ms2_normalized_intensities]
  precursor_mz: [precursor_mz]
  adduct: [adduct, precursor_type]
  inchikey: [inchikey]
  formula: [formula, molecular_formula]
  ionmode: [ionization_mode, ion_mode]
  instrument_type: [instrument_type]
  instrument: [instrument]
  collision_energy: [collision_energy, collision_energy_ev, collision_energy_orig]
  ms_level: [ms_level]
  identifier: [identifier, molecule_id]
  fold: [fold]

# A pool. A prediction shows a candidate's name and id, and no scorer sees them.
pool_columns:
  smiles: *smiles
  inchi: *inchi
  pathway: [np_classifier_pathway, npc_pathway, np_pathway, structure_taxonomy_npclassifier_01pathway,
    structure_tax_npc_01pat, pathway]
  superclass: [np_classifier_superclass, npc_superclass, np_superclass, structure_taxonomy_npclassifier_02superclass,
    structure_tax_npc_02sup, superclass]
  name: [name, compound_name, preferred_name, structure_name, structure_nameTraditional, title]
  id: [identifier, id, compound_id, database_id, coconut_id, cid, pubchem_cid, accession, structure_wikidata]
# What a large pool is weighed by.
pool_masses:
  formula: [molecular_formula, formula, structure_molecular_formula]
  stated_mass: [monoisotopic_mass, exact_mass, exact_molecular_weight, monoisotopic_weight, structure_exact_mass, mass]

# A table of scores, per candidate or per formula.
score: [score, scores, probability, prob, similarity, prediction, pred]
candidate_key: [candidate_key, key, metric_key, inchikey14, inchikey, InChIkey2D]
formula: [formula, molecular_formula, candidate_formula, predicted_formula]

# Other tools' results. A file is a tool's if it has a column of `known_by`, which is also its score if `is_score`.
# `ids` replaces the names of molecule_id, where one of those is the candidate's. A tool may put a
# `prefix` (a pattern) before every column's name, and may not double the quotes inside the column `loosely_quoted`.
tools:
  SIRIUS: {known_by: ["CSI:FingerIDScore"], is_score: true, prefix: "SIRIUS[_ ]", loosely_quoted: name}
  MS-FINDER: {known_by: [Total score], is_score: true}
  GNPS: {known_by: [MQScore], is_score: true}
  MS2Query: {known_by: [ms2query_model_prediction], is_score: true}
  MetFrag: {known_by: [FragmenterScore], is_score: false, ids: [molecule_id, molecule, mol_id, query_id, query]}
  MAGMa: {known_by: [refscore, reactionsequence], is_score: false, lower_is_better: true}
# Where tools put something like the query's name, best first. Some hold a value of the test file that need not be
# its id: the feature, the scan or the position.
query_columns:
  mappingFeatureId: feature
  featureId: feature
  File name: null
  Title: null  # MS-FINDER's may be a candidate's name
  name: null  # Galaxy's; in other tables it is the candidate's
  sample_name: null
  "#Scan#": scan
  query_spectrum_nr: position
# How the name of a tool's results begins, where its folder holds other files too. The fullest come first.
result_files: [structure_candidates, structure result, structure_identifications_all, structure_identifications_top,
  structure_identifications, compound_identifications_all, compound_identifications]
