"""From TileLang's front-end TIR to the region IR."""
