game: own_code:game
teammates:
  - {name: ours, policy: "own_code:act", best_response: random}
episodes: {train: 20, val: 5, test: 5}
