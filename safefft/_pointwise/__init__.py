"""The pointwise ops: for each, its value, its derivative and its public function."""
