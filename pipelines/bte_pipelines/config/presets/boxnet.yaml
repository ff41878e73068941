# RPLH's six conditions on its 20 start states, played by scripted agents. With `llm.url` and
# `llm.model`, a language model plays instead.
game: boxnet
seed: 0
boxnet:
  conditions: [
    agent-spy-2up, standard-spy-2up, standard-nospy-2up,
    agent-spy-3up, standard-spy-3up, standard-nospy-3up,
  ]
episodes:
  test: 20
