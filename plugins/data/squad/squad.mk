# SquadDataProcessor.
