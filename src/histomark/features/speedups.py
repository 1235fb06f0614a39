from histomark.features.encoder import Encoder


def for_inference(encoder: Encoder, tile_px: int, cpu: bool = False) -> Encoder:
    import copy

    return copy.deepcopy(encoder).eval()
