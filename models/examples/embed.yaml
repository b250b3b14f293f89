# Sentence embeddings, as sentence-transformers gives them.
#
#   optimum-cli export onnx --task feature-extraction -m sentence-transformers/all-MiniLM-L6-v2 minilm
#   troupe run embed.yaml -i text="A quick test."
inputs:
  text: string[batch]
steps:
  tokens: {tokenize: minilm, max_length: 256, in: text}
  encoder: {model: minilm/model.onnx, in: tokens}
  vector:
    pool: mean
    normalize: true
    in: {values: encoder.last_hidden_state, mask: tokens.attention_mask}
outputs:
  embedding: vector
