node "$(dirname "$0")/score.mjs"
