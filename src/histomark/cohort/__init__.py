"""From a label table and a folder of files to cases and folds."""
