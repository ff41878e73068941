// Stored episodes in words.
import { shortNumber } from "./dom.js";

export const pairName = (data, teammate, partner) =>
  partner ? `${teammate} with ${data.bestResponses ? "the BR to " : ""}${partner}` : teammate;

export function described(data, id) {
  const [teammate, partner, length, total] = data.episodes[id];
  const outcome = total === null ? "" : `, return ${shortNumber(total)}`;
  return { id, caption: `${pairName(data, teammate, partner)}\n${length} steps${outcome}\n${id}` };
}
