"""Operations written once over the primitives, for every frontend to share."""
