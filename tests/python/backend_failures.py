"""ONNX's backend tests that Taut is expected to fail: globs, by the reason. Each must match."""

EXPECTED_FAILURES = {
    "floats of 8 bits": "cast*FLOAT8E* *quantizelinear_e[45]m*",
    "floats of 4 bits": "cast*FLOAT4E* *linear_float4e2m1",
    "integers of 4 or 2 bits": "cast*INT[24]* *quantizelinear_*int[24]",
    "strings": "equal_string* regex_full_match_* string_* strnorm*",
    "counting n-grams of text": "tfidfvectorizer_*",
    "decoding image files": "image_decoder_*",
    "GGUF's packed weights": "dequantizepacked_*",
    "ops outside the default domain": """
        ai_onnx_ml_binarizer ai_onnx_ml_label_encoder_* ai_onnx_ml_tree_ensemble_*
        adagrad adagrad_multiple adam adam_multiple momentum momentum_multiple
        nesterov_momentum gradient_of_add* flexattention flexattention_causal_mask
        flexattention_diff_head_sizes flexattention_double flexattention_fp16 flexattention_gqa
        flexattention_prob_mod flexattention_relative_positional flexattention_scaled
        flexattention_score_mod flexattention_soft_cap""",
    "a sequence or an optional value is an input or an output of the model": """
        identity_opt identity_sequence if_opt if_seq loop13_seq loop16_seq_none
        optional_get_element_optional_* optional_get_element_sequence
        optional_has_element_empty_optional_input optional_has_element_optional_input
        optional_has_element_tensor_input sequence_insert_* sequence_map_* split_to_sequence_*""",
    "it expects NumPy's random numbers": """
        bernoulli* training_dropout training_dropout_default training_dropout_default_mask
        training_dropout_mask""",
    "it counts the padding that ceil_mode adds, which PyTorch and onnxruntime do not": """
        averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True""",
    "it expects its own rounding error of 1.9e-7 in place of 0": "dft_inverse dft_inverse_opset19",
    "it expects a softmax that rounds to f16 at every step": "attention_4d_causal_fp16_expanded",
    "GELU of -4 is off by 1e-7, from 1 + erf in f32, and it allows less": """
        geglu geglu_expanded geglu_approximate_none geglu_approximate_none_expanded""",
    "the test's own graph takes the log of a sum that has rounded to 1": """
        logsoftmax_small_log_probability_*_expanded logsoftmax_small_log_probability_*_ver18""",
}
