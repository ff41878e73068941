# The eight scripted foragers of JaxAHT's study, each with a bundled best response.
game: lbf_7x7
seed: 0
teammates:
  - seq_agent_lexi
  - seq_agent_rlexi
  - seq_agent_col
  - seq_agent_rcol
  - seq_agent_nearest
  - seq_agent_farthest
  - entitled_agent
  - greedy_closest_teammate
episodes:
  train: 500
  val: 50
  test: 100
