# The shape of JaxAHT's Overcooked study. The learned teammates are bte's own, not its authors'.
game: coord_ring
seed: 0
teammates: [
  independent_agent_0, onion_agent_0, plate_agent_0,
  selfplay_s0_early, selfplay_s0_mid, selfplay_s0_final,
  selfplay_s1_early, selfplay_s1_mid, selfplay_s1_final,
  selfplay_s2_early, selfplay_s2_mid, selfplay_s2_final,
  selfplay_s3_early, selfplay_s3_mid, selfplay_s3_final,
  selfplay_s4_early, selfplay_s4_mid, selfplay_s4_final,
]
episodes:
  train: 48
  val: 4
  test: 20
